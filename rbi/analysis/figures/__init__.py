"""The figures of `rbi plot`: learning curves for each game, and estimates over all games.

They are drawn without pyplot, so that they need no display and change no global state.
"""
