"""Commands and terminal output.

Private: only what `rbi` itself exports is kept stable between releases.
"""
