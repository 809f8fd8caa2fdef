"""Results as aligned text, as HTML for a notebook, and as a pandas DataFrame."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import pandas

Row: TypeAlias = dict[str, Any]

NUMBER_FORMATS = {"cosine": ".6f", "gain": ".6f", "identical": ".4f", "sqnr_db": ".2f", "bits": ".3f"}


def printable(words: str) -> str:
    """Names come from users' files, and must neither break a line nor steer a terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in words)


def cell_text(column: str, value: object) -> str:
    if isinstance(value, float):
        return format(value, NUMBER_FORMATS.get(column, ".4g"))
    return printable(str(value))


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


@dataclass(frozen=True, repr=False)
class Table:
    """Rows that print as a table. `shown` names the columns to print, or is empty for all."""

    rows: Sequence[Row]
    shown: Sequence[str] = ()
    notes: Sequence[str] = ()

    def to_pandas(self) -> "pandas.DataFrame":
        """Every column, printed or not, named as in the tools' CSV."""
        import pandas

        return pandas.DataFrame(list(self.rows))

    def _columns(self) -> list[tuple[list[str], bool]]:
        """Each column's heading and cells, and whether it holds text."""
        if not self.rows:
            return []
        return [
            ([name, *(cell_text(name, row[name]) for row in self.rows)], isinstance(self.rows[0][name], str))
            for name in self.shown or self.rows[0]
        ]

    def __repr__(self) -> str:
        padded = []
        for cells, is_text in self._columns():
            width = max(map(len, cells))
            padded.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in cells])
        lines = ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]
        return "\n".join([*map(printable, self.notes), *lines])

    def _repr_html_(self) -> str:
        tagged = []
        for (heading, *cells), is_text in self._columns():
            style = f'style="text-align: {"left" if is_text else "right"}"'
            body = [f"<td {style}>{html.escape(cell)}</td>" for cell in cells]
            tagged.append([f"<th {style}>{html.escape(heading)}</th>", *body])
        rows = [f"<tr>{''.join(cells)}</tr>" for cells in zip(*tagged, strict=True)]
        notes = "<br>".join(html.escape(printable(note)) for note in self.notes)
        table = f"<table><thead>{''.join(rows[:1])}</thead><tbody>{''.join(rows[1:])}</tbody></table>"
        # The classes keep a notebook from typesetting a name that has dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{notes}</p>{table}</div>'


class Tabular:
    """A result that prints as its table()."""

    __slots__ = ()

    def table(self) -> Table:
        raise NotImplementedError

    def to_pandas(self) -> "pandas.DataFrame":
        """Every column of table(), printed or not."""
        return self.table().to_pandas()

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()
