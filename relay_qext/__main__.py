"""`python -m relay_qext`: the same command as `tvmc`."""

import sys

from relay_qext.driver.cli import main

if __name__ == "__main__":
    sys.exit(main())
