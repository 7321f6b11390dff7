"""What a run logs: episode scores and training metrics, and the progress that it shows.

The logger writes the numpy tables, and passes the same values to TensorBoard and W&B.
"""
