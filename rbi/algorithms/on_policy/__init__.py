"""On-policy policy-gradient methods: PPO, A2C, A3C and REINFORCE.

`ppo.py` has the equations and the update. The other three are that update with other settings.
"""
