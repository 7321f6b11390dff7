"""Checks what an environment gives, and converts between its spaces and rbi's arrays.

Environments, thin clients and imported data all pass through here.
"""
