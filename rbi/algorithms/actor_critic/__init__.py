"""Off-policy actor-critics for continuous actions, from DDPG to TQC."""
