"""Analysis of runs: listings, dataframes, statistics, plots, videos and the notebook viewer.

Private: only what `rbi` itself exports is kept stable between releases.
"""
