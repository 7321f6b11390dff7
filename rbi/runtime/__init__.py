"""The processes of a training run: the learner, actors and evaluators, and how they are launched.

Nothing here names an algorithm. Every `__init__` is empty, so that a worker imports torch late.
"""
