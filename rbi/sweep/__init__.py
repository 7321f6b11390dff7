"""Many runs from one file.

Private: only what `rbi` itself exports is kept stable between releases.
"""
