"""The command line. NumPy, h5py and rich are imported late, so that `fmtcli shape -q` starts at once."""
