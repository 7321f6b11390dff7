"""A run on disk: its directory, record, checkpoints and logs, and recorded data sets.

Nothing here imports torch, so that listing and plotting runs is quick.
"""
