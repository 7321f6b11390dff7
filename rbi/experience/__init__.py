"""The chunk format, its writer, and replay.

Private: only what `rbi` itself exports is kept stable between releases.
"""
