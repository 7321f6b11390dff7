"""Support for particular kinds of environment: Atari, MinAtar, other packages and thin clients.

What every Gymnasium environment needs is in the package above.
"""
