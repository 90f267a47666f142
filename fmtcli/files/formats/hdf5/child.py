"""Lets a child process meet a file first.

The HDF5 library crashes or loops for ever on about one damaged file in two hundred, mostly in the heap that holds
strings. If that happens to the child, the file is refused with a message.
"""

import os
import resource
import signal
from contextlib import suppress

from h5py import h5d, h5f, h5g, h5o, h5p

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.formats.hdf5.attributes import copy_attributes, make_room
from fmtcli.files.formats.hdf5.library import DAMAGED, Id, copy_without_attributes, open_file
from fmtcli.files.formats.hdf5.tree import ROOT, walk

_SECONDS_FOR_AN_OBJECT = 4  # of processor time, so that a slow disk does not count; a sound one takes a millisecond
_COPIED_BYTES = 2**20  # larger datasets are nearly all plain data, which the library does not interpret


def _is_small(dataset: Id) -> bool:
    """By either measure, since one of them may be what is damaged."""
    declared = dataset.get_space().get_simple_extent_npoints() * dataset.get_type().get_size()
    return bool(declared <= _COPIED_BYTES or dataset.get_storage_size() <= _COPIED_BYTES)


def _touch(handle: Id, path: bytes, found: Id, scratch: Id) -> None:
    """Do to one object what a conversion would."""
    signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_AN_OBJECT)
    with suppress(Exception):  # the parent will meet the same error, and word it
        creation = h5p.create(h5p.GROUP_CREATE)
        make_room(found, creation)
        copy_attributes(found, h5g.create(scratch, None, gcpl=creation), (), lambda _: None)
    with suppress(Exception):
        if isinstance(found, h5d.DatasetID) and _is_small(found):
            copy_without_attributes(handle, path, scratch, b"copy")
            h5o.open(scratch, ROOT).unlink(b"copy")


def _touch_everything(file: File) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_AN_OBJECT)
    in_memory = h5p.create(h5p.FILE_ACCESS)
    in_memory.set_fapl_core(backing_store=False)
    handle, scratch = open_file(file), h5f.create(b"scratch", h5f.ACC_TRUNC, fapl=in_memory)
    _touch(handle, ROOT, h5o.open(handle, ROOT), scratch)
    for link, found in walk(handle):
        if found is not None:
            _touch(handle, link.path, found, scratch)
    handle.close()


def read_in_child(file: File) -> None:
    child = os.fork()
    if not child:
        try:
            _touch_everything(file)
        finally:
            os._exit(0)
    try:
        _, status = os.waitpid(child, 0)
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    if status:
        fate = "never finishes reading" if os.WTERMSIG(status) == signal.SIGPROF else "crashes on"
        raise FmtError(f"{DAMAGED}: the HDF5 library {fate} it; copy the file again")
