"""Set up xkmeans in .venv, if that is still to do, and run it.

python run.py fit examples/customers.csv    any xkmeans command
python run.py test                          the tests; further arguments go to pytest
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extras):
    record, wanted = HOME / f"installed{extras}.toml", (ROOT / "pyproject.toml").read_bytes()
    if record.exists() and record.read_bytes() == wanted:
        return
    print(f"Installing xkmeans{extras} in {HOME}", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(HOME, with_pip=True)
    if status := subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".{extras}"], cwd=ROOT):
        sys.exit(status)
    record.write_bytes(wanted)


if __name__ == "__main__":
    if sys.argv[1:2] == ["test"]:
        install("[test]")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # There is a process for each core, and BLAS's threads spin.
        sys.exit(subprocess.call([PYTHON, "-m", "pytest", "--numprocesses=auto", *sys.argv[2:]], cwd=ROOT))
    install("")
    sys.exit(subprocess.call([PYTHON, "-m", "xkmeans", *sys.argv[1:]]))
