"""How experience is stored and batched: chunks, the replay buffer and on-policy rollouts.

Start with `chunk.py`, then `ring.py` and `replay_buffer.py`. Nothing here imports torch.
"""
