"""Many runs at once: listings, dataframes, statistics and plots.

Private: only what `rbi` itself exports is kept stable between releases.
"""
