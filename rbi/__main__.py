"""`python -m rbi` is the `rbi` command."""

from rbi.cli.main import main

main()
