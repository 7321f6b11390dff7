"""The same as `rbi plot`: learning curves over seeds, and a table of final scores."""

import sys

from rbi.cli.main import main

if __name__ == "__main__":
    main(["plot", *sys.argv[1:]])
