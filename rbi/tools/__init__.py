"""What is done with a trained agent: loading, scoring, playback and recording; and data import.

Each module backs one command or public name, and none of them starts a learner.
"""
