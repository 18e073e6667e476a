"""`xkmeans info`: what can run on this machine."""

import json
import platform
from argparse import Namespace
from dataclasses import asdict

from xkmeans._api.backends import backends
from xkmeans._version import __version__


def run(arguments: Namespace) -> None:
    statuses = backends()
    if arguments.json:
        records = {name: asdict(status) for name, status in statuses.items()}
        print(json.dumps({"version": __version__, "backends": records}))
        return
    print(f"xkmeans {__version__} on Python {platform.python_version()}")
    for name, status in statuses.items():
        print(f"{name:8}{'yes' if status.available else 'no':5}{status.detail}")
