"""Whole jobs: each is planned from headers, and only then run."""
