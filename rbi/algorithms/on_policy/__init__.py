"""The on-policy family: the settings, policy and trainer that its members share."""
