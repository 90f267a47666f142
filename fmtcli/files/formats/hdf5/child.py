"""Lets a child process meet a file first.

The HDF5 library crashes or loops for ever on about one damaged file in two hundred, mostly in the heap that holds
strings. If that happens to the child, the file is refused with a message.
"""

import faulthandler
import os
import resource
import signal
from contextlib import suppress

from h5py import h5d, h5f, h5g, h5o, h5p

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.formats.hdf5.copying import copy_dataset
from fmtcli.files.formats.hdf5.library import (
    DAMAGED,
    Id,
    attribute_names,
    copy_attribute,
    has_odd_references,
    make_room,
    open_file,
)
from fmtcli.files.formats.hdf5.links import ROOT, walk

_SECONDS_FOR_A_STEP = 4  # of processor time, so that a slow disk does not count; a sound one takes a millisecond
_COPIED_BYTES = 2**20  # larger datasets are nearly all plain data, which the library does not interpret


def _is_small(dataset: Id) -> bool:
    """By either measure, since one of them may be what is damaged."""
    declared = dataset.get_space().get_simple_extent_npoints() * dataset.get_type().get_size()
    return bool(declared <= _COPIED_BYTES or dataset.get_storage_size() <= _COPIED_BYTES)


def _allow_time() -> None:
    signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_A_STEP)


def _touch(found: Id, scratch: Id) -> None:
    """Do to one object what a conversion would."""
    _allow_time()
    with suppress(Exception):  # the parent will meet the same error, and word it
        creation = h5p.create(h5p.GROUP_CREATE)
        make_room(found, creation)
        owner = h5g.create(scratch, None, gcpl=creation)
        for name in attribute_names(found):
            _allow_time()
            copy_attribute(found, owner, name, lambda _: None)
    with suppress(Exception):
        if isinstance(found, h5d.DatasetID) and _is_small(found) and not has_odd_references(found.get_type()):
            copy_dataset(found, scratch, b"copy")
            h5o.open(scratch, ROOT).unlink(b"copy")


def _touch_everything(file: File) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    faulthandler.disable()  # a crash here is expected, and the parent words it
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    _allow_time()
    in_memory = h5p.create(h5p.FILE_ACCESS)
    in_memory.set_fapl_core(backing_store=False)
    handle, scratch = open_file(file), h5f.create(b"scratch", h5f.ACC_TRUNC, fapl=in_memory)
    _touch(h5o.open(handle, ROOT), scratch)
    for _, found in walk(handle):
        if found is not None:
            _touch(found, scratch)
    handle.close()


def read_in_child(file: File) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it was inherited as ignored, the child's status would be lost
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
        raise FmtError(f"{DAMAGED}: the HDF5 library {fate} this file; copy the file again")
