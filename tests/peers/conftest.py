"""`make check-peers` names the shared library in QG_LIBRARY, and the tools' folder in QG_BIN."""

import os

import pytest
import torch
from binding import Library

# ModelOpt decorates with torch.jit.script, which newer PyTorch lacks.
torch.jit.script = lambda function: function


@pytest.fixture(scope="session")
def qg():
    return Library(os.environ["QG_LIBRARY"])
