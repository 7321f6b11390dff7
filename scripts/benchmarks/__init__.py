"""The measurements of scripts/benchmark.py.

Each is a function of (rounds, peers) that yields `Figure`s. A peer is a library to compare with.
"""
