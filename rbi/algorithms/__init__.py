"""The algorithms, with their settings and presets: a package for each family.

`registry.py` finds one by name, and `extension.py` is the base class of a user's own.
"""
