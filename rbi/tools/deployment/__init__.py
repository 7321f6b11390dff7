"""A trained policy as one torch module, from raw observations to actions, and as an ONNX file.

Nothing here uses numpy while it runs, so that torch can export all of it.
"""
