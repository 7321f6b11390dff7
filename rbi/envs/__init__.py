"""ALE and Gymnasium behind one batched interface.

Private: only what `rbi` itself exports is kept stable between releases.
"""
