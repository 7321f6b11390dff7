"""A run on disk: its directory, numbering, checkpoints, logs and tables.

Private: only what `rbi` itself exports is kept stable between releases.
"""
