"""Calling the C library: a context for each thread, messages as exceptions, and structs as records."""

import dataclasses
import functools
import operator
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, TypeVar

import _quantgap

CData: TypeAlias = Any
T = TypeVar("T")

ffi: Any = _quantgap.ffi
lib: Any = _quantgap.lib


class Error(Exception):
    """The library could not do what was asked. The text is its message."""


class InputError(Error, ValueError):
    """An unknown name, key or value, or tensors that do not fit the request."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class OutOfMemoryError(Error, MemoryError):
    """The job needs more memory than the machine has left."""


ERRORS: dict[int, type[Error]] = {
    lib.QG_BAD_ARGUMENT: InputError,
    lib.QG_BAD_DATA: InputError,
    lib.QG_IO_ERROR: FileError,
    lib.QG_OUT_OF_MEMORY: OutOfMemoryError,
}
DEVICES = {"auto": lib.QG_DEVICE_AUTO, "cpu": lib.QG_DEVICE_CPU, "gpu": lib.QG_DEVICE_GPU}


def text(characters: CData) -> str:
    return os.fsdecode(ffi.string(characters))


def c_text(words: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(words)
    if b"\0" in encoded:
        raise InputError(f"{words!r} holds a null character")
    return encoded


def choose(what: str, name: str, choices: Mapping[str, T]) -> T:
    if name not in choices:
        raise InputError(f"{what} is one of {', '.join(choices)}, not {name!r}")
    return choices[name]


def with_defaults(options: Mapping[str, object], defaults: dict[str, Any]) -> dict[str, Any]:
    settings = {**defaults, **options}
    if len(settings) > len(defaults):
        unknown = min(options.keys() - defaults.keys())
        raise TypeError(f"{unknown!r} is not an option here; there are {', '.join(defaults) or 'none'}")
    return settings


def library_version() -> str:
    return text(lib.qg_version())


def error_of(context: CData, status: int) -> Error:
    message = ffi.string(lib.qg_last_error(context)).decode(errors="backslashreplace")
    return ERRORS.get(status, Error)(message)


class Contexts(threading.local):
    """Each thread that reads `context` gets its own, with these settings."""

    def __init__(self, threads: int, device: int) -> None:
        self.threads, self.device = threads, device
        context = lib.qg_context_create()
        if not context:
            raise OutOfMemoryError("not enough memory for a context")
        self.context = ffi.gc(context, lib.qg_context_destroy)
        if status := lib.qg_set_threads(context, threads) or lib.qg_set_device(context, device):
            raise error_of(context, status)


contexts = Contexts(0, lib.QG_DEVICE_AUTO)


def call(function: Callable[..., int], *arguments: object) -> None:
    """Calls function(context, *arguments) without the GIL, and raises if it fails."""
    context = contexts.context
    if status := function(context, *arguments):
        raise error_of(context, status)


def set_threads(threads: int) -> None:
    """Sets how many threads each later call uses; 0, the default, is one a core. Results never change."""
    global contexts
    if threads < 0:
        raise InputError(f"the number of threads cannot be {threads}")
    contexts = Contexts(threads, contexts.device)


def set_device(device: Literal["auto", "cpu", "gpu"]) -> None:
    """Sets where later calls compute, as the tools' --device does. "gpu" without one is an error."""
    global contexts
    contexts = Contexts(contexts.threads, choose("device", device, DEVICES))


def leave_gpu_to_parent() -> None:
    """A forked child can neither use its parent's CUDA handles nor free them."""
    global contexts
    ffi.gc(contexts.context, None)
    contexts = Contexts(contexts.threads, lib.QG_DEVICE_CPU)


# A child inherits OpenMP's record of its idle threads but not the threads, and would wait for them forever.
os.register_at_fork(before=lib.stop_idle_threads, after_in_child=leave_gpu_to_parent)


def owned(c_type: str, free: Callable[[CData], None]) -> CData:
    """A zeroed struct for a call to fill, which is freed with its last reference."""
    return ffi.gc(ffi.new(c_type), free)


def parse(c_type: str, parser: Callable[..., int], spec: str) -> CData:
    parsed = ffi.new(c_type)
    call(parser, c_text(spec), parsed)
    return parsed


@functools.cache
def field_reader(record: type) -> Callable[[CData], tuple[Any, ...]]:
    return operator.attrgetter(*(field.name for field in dataclasses.fields(record)))


def record_of(record: type[T], struct: CData) -> T:
    """Copies a struct of numbers into the dataclass that has its field names."""
    return record(*field_reader(record)(struct))  # type: ignore[arg-type]
