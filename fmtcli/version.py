"""Apart from the package's front door, which imports every room, so that any room can read it."""

__version__ = "0.3.0"
