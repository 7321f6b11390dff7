"""PettingZoo's games, in which several agents act in turns or at once."""
