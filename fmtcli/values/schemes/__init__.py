"""Quantised checkpoints. A scheme is a class in `table.py`; the rest of the program asks `model.py` for values."""
