"""Experience from beyond this machine: actors on a Ray cluster, and thin clients over gRPC.

Private: only what `rbi` itself exports is kept stable between releases.
"""
