"""The actor: it steps environments with the exploring policy, and sends the steps as chunks.

The same classes serve local actors, Ray actors and thin clients.
"""
