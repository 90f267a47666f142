"""The mathematics of layouts: names, shapes and where each element goes. Integers only, no NumPy."""
