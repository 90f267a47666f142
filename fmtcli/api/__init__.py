"""The public functions, which `fmtcli` re-exports. They are in three modules, so that shapes need no NumPy."""
