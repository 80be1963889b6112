"""``python -m gbdt`` is the command line."""

import sys

from gbdt.cli import main

if __name__ == "__main__":
    sys.exit(main())
