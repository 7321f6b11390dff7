"""Pure functions on tensors: returns, targets, losses and policy-improvement steps.

Nothing here has state or reads a config, so each can be tested against its paper alone.
"""
