"""The tests hold the package against the tools, which must be on the PATH, and against other libraries."""

import csv
import io
import subprocess
import sys

import pytest

import quantgap as qg


@pytest.fixture
def x():
    return qg.read("outliers:24x256")


@pytest.fixture
def w():
    return qg.read("normal:40x256", stream=1)


@pytest.fixture
def tool():
    """Runs a tool, and gives the rows of its CSV."""

    def run(*command):
        output = subprocess.check_output([*map(str, command), "--csv"], text=True)
        return list(csv.DictReader(io.StringIO(output)))

    return run


@pytest.fixture
def fresh_python():
    """Runs code in a process of its own, where a hang or a crash is a failure, and gives what it prints."""

    def run(code, *arguments):
        return subprocess.check_output(
            [sys.executable, "-c", code, *map(str, arguments)], text=True, timeout=300
        )

    return run
