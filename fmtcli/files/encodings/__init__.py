"""Encodings that several containers are built on."""
