"""Pure tensor maths: returns, losses and policy-improvement steps.

Private: only what `rbi` itself exports is kept stable between releases.
"""
