"""The torch modules from which the algorithms build their networks.

`network.py` assembles them: input preprocessing, an encoder, an optional LSTM, then heads.
"""

from rbi.networks.encoders import Encoder, Residual
from rbi.networks.heads import Head
from rbi.networks.inputs import RunningMoments
from rbi.networks.network import Network
from rbi.networks.noise import NoisyLinear

__all__ = ["Encoder", "Head", "Network", "NoisyLinear", "Residual", "RunningMoments"]
