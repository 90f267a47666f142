"""The command line. NumPy, h5py and rich are imported late, so that `fmtcli shape -q` starts at once."""

import gc

# Imports and plans make many objects that all stay, so collecting among them is wasted. This must come before click.
gc.set_threshold(100_000)
