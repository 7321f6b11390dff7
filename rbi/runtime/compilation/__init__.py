"""Compiles a trainer's gradient step: to C++ on a CPU, and to a CUDA graph on a GPU.

A step is watched for obstacles once, recorded once, and then replaced by its compiled form.
"""
