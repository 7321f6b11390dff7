"""A run's config: the settings that every run has, and their dotted keys.

A preset, TOML files and command-line overrides are resolved here into one validated `Config`.
"""
