"""The torch modules from which the algorithms build their networks.

`network.py` assembles them: input preprocessing, an encoder, an optional LSTM, then heads.
"""
