"""The operating system and the hardware: cores, memory, devices, signals, timers and processes.

Nothing here knows about reinforcement learning.
"""
