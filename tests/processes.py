"""Running code in a process of its own."""

import os
import subprocess
import sys
import textwrap

PRELUDE = "import sys, warnings, numpy as np, xkmeans\nX = np.random.default_rng(0).normal(size=(200, 2))\n"


def python(*parts, **environment):
    """The words that it prints."""
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + "\n".join(map(textwrap.dedent, parts))],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True, text=True, timeout=600,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
