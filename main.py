"""The `rbi` command, for those who run it from a checkout."""

from rbi.cli.main import main

if __name__ == "__main__":
    main()
