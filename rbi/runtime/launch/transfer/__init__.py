"""--init-from: the settings and the weights that a new run takes from a trained agent.

layout.py reads the parts of a network from the names of its weights, matching.py pairs the parts
of two algorithms, and source.py does so for a launch.
"""
