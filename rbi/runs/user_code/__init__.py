"""The user's code that a run uses: finding it, its digest, and what a launch records of it.

`collect.collect_code` is the entry point. Nothing ever imports the copies that a run keeps.
"""
