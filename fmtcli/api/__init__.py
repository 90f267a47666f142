"""The public functions, which `fmtcli` re-exports. They are in several modules, so that shapes need no NumPy."""
