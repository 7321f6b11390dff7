"""The learner, actors and evaluators, and the processes that they run in.

Private: only what `rbi` itself exports is kept stable between releases.
"""
