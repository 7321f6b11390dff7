"""Off-policy evaluation: what a policy is worth, and a lower bound on its gain, from logs alone."""
