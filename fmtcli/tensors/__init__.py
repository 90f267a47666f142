"""What one tensor is, and what it becomes. No NumPy and no files, so `shape` starts at once."""
