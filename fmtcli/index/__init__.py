"""Integer algebra on indices. It knows no layout, and needs no NumPy."""
