"""Starting, supervising and restarting the actor and evaluator processes.

What those processes do is in `actor/` and `evaluation/`.
"""
