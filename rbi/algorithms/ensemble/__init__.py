"""Several actor-critics in one run.

They share the environments and the replay buffer, and train on the same batches.
"""
