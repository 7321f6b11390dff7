"""Presets, files and overrides, resolved into one run config.

Private: only what `rbi` itself exports is kept stable between releases.
"""
