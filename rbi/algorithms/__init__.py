"""One module per algorithm, with its settings and presets.

Private: only what `rbi` itself exports is kept stable between releases.
"""
