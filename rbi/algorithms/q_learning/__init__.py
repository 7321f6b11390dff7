"""Q-learners: RBI, Ape-X, R2D2, recurrent RBI, and DQN with its distributional successors.

Each has a file with its equations, loss and presets. They share one policy and one trainer.
"""
