"""Offline learning: behaviour cloning and Monte Carlo Q-values from a data set.

It has no actors. RBI's improvement step is applied only when the policy acts.
"""
