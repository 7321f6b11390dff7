"""Off-policy actor-critics for continuous actions: DDPG, TD3, SAC, TQC and their variants.

They share the one update in `trainer.py`. `ddpg.py` and `sac.py` hold the settings of each.
"""
