"""The Q-learning family: the settings, policy and trainer that its members share."""
