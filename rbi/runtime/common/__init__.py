"""What the learner, actors and evaluators share: messages, weights, seeds and the policy runner.

A module belongs here if more than one kind of process needs it.
"""
