# towers.py
import math

from torch import nn


def tower(shape, width=64):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width), nn.GELU())
