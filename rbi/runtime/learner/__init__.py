"""The learner process: it receives experience, updates the networks and publishes the weights.

Start with `loop.py`. The other modules are the parts that this loop calls.
"""
