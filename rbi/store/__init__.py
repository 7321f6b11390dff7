"""The store: a directory on the ramdisk through which the learner and its workers communicate.

It carries bytes and knows nothing of their meaning. Atomic writes and file locks are here too.
"""
