"""`rbi sweep`: study.py reads a study file into jobs, and queue.py runs them on this machine.

Private: only what `rbi` itself exports is kept stable between releases.
"""
