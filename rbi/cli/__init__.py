"""The `rbi` command: its subcommands, their flags and what they print.

The work is done by the packages below. Each command imports its own, so that --help is quick.
"""
