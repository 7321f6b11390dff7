"""Watching an agent play: the notebook's viewer, videos and windows.

Nothing here writes to a run.
"""
