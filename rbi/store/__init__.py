"""The mailbox on the ramdisk. It carries bytes and knows nothing of their meaning.

Private: only what `rbi` itself exports is kept stable between releases.
"""
