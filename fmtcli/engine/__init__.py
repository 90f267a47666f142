"""Moves bytes between arrays and regions of files. It knows nothing of containers."""
