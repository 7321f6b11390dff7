"""GAIL: imitation of a data set by PPO, with a discriminator's reward.

The discriminator and its loss are here; the policy and its update are those of `on_policy`.
"""
