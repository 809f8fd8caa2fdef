"""What the tools' --list prints."""

import itertools
from collections.abc import Callable

from quantgap._library import CData, lib, text
from quantgap._tables import Table


def listing(name_at: Callable[[int], CData], description_at: Callable[[int], CData]) -> Table:
    known = itertools.takewhile(name_at, itertools.count())
    return Table([{"name": text(name_at(i)), "description": text(description_at(i))} for i in known])


def formats() -> Table:
    """The names that a format's SPEC may start with."""
    return listing(lib.qg_format_name, lib.qg_format_description)


def chips() -> Table:
    """The chips whose arithmetic `real` can have."""
    return listing(lib.qg_chip_name, lib.qg_chip_description)


def recipes() -> Table:
    """The attention kernels that can be replayed."""
    return listing(lib.qg_recipe_name, lib.qg_recipe_description)
