"""Parts that several families of algorithms share: settings, optimiser, exploration and losses.

Nothing here imports an algorithm.
"""
