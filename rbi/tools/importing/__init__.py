"""Imports episodes that were not recorded by rbi: Minari's data sets, and users' own logs.

Both are converted by `conversion`, and cut into whole episodes by `episodes`.
"""
