"""`python -m xkmeans`."""

import sys

from xkmeans._front.cli import main

if __name__ == "__main__":
    sys.exit(main())
