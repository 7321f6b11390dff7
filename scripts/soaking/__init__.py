"""The parts of soak.py: the commands that it kills, and the checks of what they leave."""
