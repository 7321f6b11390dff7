"""Modern methods, each in one file, written as a user would write them.

They import only rbi's public interface, so any of them can be copied and changed.
"""
