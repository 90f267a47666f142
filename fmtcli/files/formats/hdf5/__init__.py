"""HDF5. A tensor is a dataset, named by its path. Its record is one of its attributes."""

from fmtcli.files.formats.hdf5.reading import read
from fmtcli.files.formats.hdf5.writing import objections, write

__all__ = ["objections", "read", "write"]
