"""Running evaluation episodes with a snapshot of the weights.

The learner decides when to evaluate, in `learner/eval_scheduler.py`.
"""
