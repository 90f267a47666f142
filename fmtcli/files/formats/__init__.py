"""A module for each container."""
