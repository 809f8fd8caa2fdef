"""Writes the C source of the extension module _quantgap from the public headers.

Usage: binding.py INCLUDE_FOLDER OUTPUT.c COMPILER...
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import cffi

TYPES_THAT_CFFI_KNOWS = ("stdbool.h", "stddef.h", "stdint.h")

SOURCE = """
#include <omp.h>
#include <quantgap.h>

static void stop_idle_threads(void)
{
    omp_pause_resource_all(omp_pause_soft);
}
"""


def declarations(include: str, compiler: list[str]) -> str:
    with tempfile.TemporaryDirectory() as empty_headers:
        for name in TYPES_THAT_CFFI_KNOWS:
            Path(empty_headers, name).touch()
        flags = ["-E", "-P", "-nostdinc", "-D__attribute__(x)=", "-I", include, "-I", empty_headers]
        return subprocess.check_output([*compiler, *flags, f"{include}/quantgap.h"], text=True)


def main(include: str, output: str, *compiler: str) -> None:
    builder = cffi.FFI()
    builder.cdef(declarations(include, list(compiler)) + "void stop_idle_threads(void);")
    builder.set_source("_quantgap", SOURCE)
    Path(output).unlink(missing_ok=True)  # cffi leaves an unchanged file's time alone, and make would rerun
    builder.emit_c_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
