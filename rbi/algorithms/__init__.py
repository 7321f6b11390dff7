"""The algorithms, with their settings and presets: a package for each family.

`registry.py` finds one by name, and `extension` has the base classes of a user's own.
"""
