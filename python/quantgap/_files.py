"""Reading dumps, and anything else that the tools take as a SOURCE."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Union

import numpy as np
import numpy.typing as npt

from quantgap._arrays import new_tensor, shape_of, take_result
from quantgap._library import CData, InputError, c_text, call, ffi, lib, text
from quantgap._tables import Row, Table, Tabular, shape_text

if TYPE_CHECKING:
    import h5py

# HDF5 may serve only one thread at a time, and a child must not be forked while it does.
# The lock is reentrant because the garbage collector may close a source at any moment.
reading = threading.RLock()


def renew_lock() -> None:
    global reading
    reading = threading.RLock()


os.register_at_fork(
    before=lambda: reading.acquire(), after_in_parent=lambda: reading.release(), after_in_child=renew_lock
)


@dataclass(slots=True)
class Stored:
    shape: tuple[int, ...]
    type: str
    read: Callable[[], npt.NDArray[Any]]


class Group(Tabular, Mapping[str, Any]):
    """Tensors and inner groups by name. A tensor is read, as a NumPy array, whenever it is looked up."""

    def __init__(self, members: dict[str, Union["Group", Stored]], attrs: Row) -> None:
        self._members = members
        self.attrs = attrs

    def _find(self, name: str) -> Union["Group", Stored, None]:
        for whole in (name, f"/{name}"):  # the library names an HDF5 file's tensors by their absolute paths
            if whole in self._members:
                return self._members[whole]
        first, _, rest = name.lstrip("/").partition("/")
        member = self._members.get(first)
        if not rest:
            return member
        return member._find(rest) if isinstance(member, Group) else None

    def __getitem__(self, name: str) -> Any:
        member = self._find(name)
        if member is None:
            raise KeyError(name)
        return member if isinstance(member, Group) else member.read()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def _rows(self, prefix: str) -> Iterator[Row]:
        for name, member in self._members.items():
            if isinstance(member, Group):
                yield from member._rows(f"{prefix}{name}/")
            else:
                yield {"tensor": prefix + name, "shape": shape_text(member.shape), "type": member.type}

    def table(self) -> Table:
        return Table(list(self._rows("")), notes=[f"{key}: {value}" for key, value in self.attrs.items()])


def close_source(source: CData) -> None:
    with reading:
        lib.qg_source_close(source)


def read_entry(source: CData, index: int) -> npt.NDArray[Any]:
    tensor = new_tensor()
    with reading:
        call(lib.qg_source_read, source, index, tensor)
    return np.asarray(take_result(tensor, None))


def group_of_source(name: str | os.PathLike[str]) -> Group:
    opened = ffi.new("qg_source **")
    with reading:
        call(lib.qg_source_open, c_text(name), 0, 0, opened)
    source = ffi.gc(opened[0], close_source)
    members: dict[str, Group | Stored] = {}
    for index in range(lib.qg_source_count(source)):
        entry = lib.qg_source_entry_at(source, index)
        if not entry.skipped:
            read_it = functools.partial(read_entry, source, index)
            members[text(entry.name)] = Stored(shape_of(entry.shape), text(entry.stored), read_it)
    return Group(members, {})


def group_of_dump(group: "h5py.Group") -> Group:
    import h5py

    members: dict[str, Group | Stored] = {}
    for name, member in group.items():
        if isinstance(member, h5py.Group):
            members[name] = group_of_dump(member)
        elif not member.is_scale:
            members[name] = Stored(
                member.shape, str(member.dtype), functools.partial(member.__getitem__, ...)
            )
    attrs = {
        key: value.item() if isinstance(value, np.generic) else value for key, value in group.attrs.items()
    }
    return Group(members, attrs)


def load(path: str | os.PathLike[str]) -> Group:
    """Opens a dump, with its groups and their `attrs`; or a capture, a checkpoint or any other SOURCE."""
    tensors = group_of_source(path)  # first, so that a missing or damaged file gets the library's message
    import h5py

    if not h5py.is_hdf5(path):
        return tensors
    file = h5py.File(path)
    if "quantgap_version" not in file.attrs:
        return tensors
    if (version := file.attrs["format_version"]) > lib.QG_DUMP_VERSION:
        raise InputError(
            f"'{path}' is a dump of version {version}, and this quantgap reads up to {lib.QG_DUMP_VERSION}"
        )
    return group_of_dump(file)


def read(source: str | os.PathLike[str], *, seed: int = 0, stream: int = 0) -> npt.NDArray[Any]:
    """One tensor, such as "model.safetensors:NAME" or "normal:64x128", in float32 unless stored in float64.

    The tools generate their operands from streams 0, 1 and 2, in the order X, W or Q, K, V.
    """
    tensor = new_tensor()
    with reading:
        call(lib.qg_source_load, c_text(source), seed, stream, tensor)
    return np.asarray(take_result(tensor, None))


@contextlib.contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[str]:
    """Gives the name of a temporary file, which takes the place of `path` unless the block fails."""
    output = ffi.new("qg_output **")
    call(lib.qg_output_begin, c_text(path), output)
    try:
        temporary = text(lib.qg_output_temporary(output[0]))
        mode = os.stat(temporary).st_mode
        yield temporary
        os.chmod(temporary, mode)  # safetensors puts a private file of its own there
    except BaseException:
        lib.qg_output_discard(output[0])
        raise
    call(lib.qg_output_commit, output[0])
