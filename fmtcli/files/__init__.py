"""Containers, layout records and atomic output."""
