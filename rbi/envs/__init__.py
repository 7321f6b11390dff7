"""Atari (ALE) and Gymnasium environments behind one vectorised interface, `base.Envs`.

`games.make_envs` creates them from the GAME argument. Nothing here imports torch.
"""
