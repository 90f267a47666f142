"""The files that external links and virtual datasets name. fmtcli opens none of them, but keeps the paths true."""

import os

from h5py import h5d, h5p, h5s

from fmtcli.files.formats.hdf5.library import Id, encode
from fmtcli.files.paths import is_stream

SAME_FILE = "."  # as a virtual dataset names it


def found_from(holder: str, named: str) -> str:
    """Where the library looks: beside the file that holds the path, in the working folder, and beside its real file."""
    folders = (os.path.dirname(holder), os.curdir, os.path.dirname(os.path.realpath(holder)))
    places = [os.path.join(os.path.realpath(folder), named) for folder in folders]
    return os.path.normpath(next(filter(os.path.exists, places), places[0]))


class Relocation:
    """Of a file's content, from one path to another."""

    def __init__(self, old: str, new: str) -> None:
        self.old = old
        # A stream may end up anywhere.
        self.folder = None if new == "stdout" or is_stream(new) else os.path.dirname(os.path.realpath(new))

    def path(self, named: str) -> str:
        if os.path.isabs(named) or named == SAME_FILE or self.folder == os.path.realpath(os.path.dirname(self.old)):
            return named
        place = found_from(self.old, named)
        return os.path.relpath(place, self.folder) if self.folder else place

    def of_virtual(self, old: Id) -> Id | None:
        """Creation properties with new paths, given those of a dataset. None if the old ones serve."""
        names = [name for name, _ in virtual_sources(old)]
        if names == list(map(self.path, names)):
            return None
        creation = h5p.create(h5p.DATASET_CREATE)
        for number, (name, dataset) in enumerate(virtual_sources(old)):
            target, source = old.get_virtual_vspace(number), old.get_virtual_srcspace(number)
            if source.get_select_type() == h5s.SEL_ALL:  # the file does not store its extent
                source = h5s.create_simple((target.get_select_npoints(),))
            # A percent sign begins a pattern, so those in the folders that are added must be doubled.
            path = self.path(name.replace("%%", "%")).replace("%", "%%")
            path = path.replace("%%b", "%b") if "%b" in name.replace("%%", "") else path
            creation.set_virtual(target, os.fsencode(path), encode(dataset), source)
        return creation


def virtual_sources(creation: Id) -> list[tuple[str, str]]:
    """The file and the dataset of each."""
    count = creation.get_virtual_count() if creation.get_layout() == h5d.VIRTUAL else 0
    return [(creation.get_virtual_filename(each), creation.get_virtual_dsetname(each)) for each in range(count)]
