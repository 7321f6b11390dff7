"""Networks: inputs, then an encoder, then heads.

Private: only what `rbi` itself exports is kept stable between releases.
"""
