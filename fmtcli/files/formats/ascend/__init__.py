"""Ascend's own files: offline models, operator dumps and the tensors of ATB."""
