"""A user's own algorithms: the two public base classes, and how rbi calls them.

`Algorithm` changes a built-in algorithm through hooks, and `Method` is a whole one.
"""
