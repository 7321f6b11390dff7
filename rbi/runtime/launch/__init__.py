"""From a command to a running learner: find the run, resolve its config, and build the parts.

`train.py` is the entry point. `attach.py` starts actors for a learner in another shell.
"""
