"""What a file's tensors are under the user's options, as values that can give any window of their elements."""
