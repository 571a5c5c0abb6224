"""Named columns as a short text table, an HTML table or a tidy frame."""

import html
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import narwhals as nw
import numpy as np

from jlogreg.boundary.assemble import Schema
from jlogreg.boundary.keywords import check_choice

Columns = Mapping[str, Any]  # Each is a list or a 1-D array, and all are as long.

_WIDEST = 40


class Printed:
    """A result that prints as a table: in text, and in HTML in a notebook."""

    _most_rows: ClassVar[tuple[int, int]] = 12, 40  # In each of the two.

    def _table(self) -> tuple[str, Columns, Sequence[str]]:
        """A title, the columns, and notes."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return text_table(*self._table(), self._most_rows[0])

    def _repr_html_(self) -> str:
        return html_table(*self._table(), self._most_rows[1])


def text_table(title: str, columns: Columns, notes: Sequence[str] = (), most: int = 12) -> str:
    """A title, the table with its middle left out beyond `most` rows, and a line for each note.

    >>> print(text_table("Weights", {"term": ["age", "height"], "coef": [0.123456, -20.0]}))
    Weights
    term      coef
    age     0.1235
    height     -20
    """
    padded = []
    for cells, is_text in _cells(columns, most):
        width = max(map(len, cells))
        padded.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in cells])
    rows = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    return "\n".join([title, *rows, *notes])


def html_table(title: str, columns: Columns, notes: Sequence[str] = (), most: int = 40) -> str:
    """The same for a notebook. Everything is escaped, and dollar signs do not start mathematics."""
    tagged = []
    for cells, is_text in _cells(columns, most):
        style = f'style="text-align: {"left" if is_text else "right"}"'
        heading, *body = map(html.escape, cells)
        tagged.append([f"<th {style}>{heading}</th>", *(f"<td {style}>{cell}</td>" for cell in body)])
    rows = [f"<tr>{''.join(row)}</tr>" for row in zip(*tagged, strict=True)]
    table = f"<table><thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>" if rows else ""
    below = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(title)}</b></p>{table}{below}</div>'


def to_frame(columns: Columns, backend: str = "pandas") -> Any:
    """A frame of "pandas", "polars" or "pyarrow" that shares no memory with the columns."""
    check_choice("backend", backend, ("pandas", "polars", "pyarrow"))
    copies = {name: np.array(column) for name, column in columns.items()}
    if backend != "pandas":  # Only pandas knows its intervals.
        copies = {name: column.astype(str) if column.dtype == object else column for name, column in copies.items()}
    return nw.from_dict(copies, backend=backend).to_native()  # type: ignore[arg-type]


def feature_labels(schema: Schema, count: int) -> list[str]:
    """The names of a frame's columns, or else x0, x1 and so on."""
    names = schema.feature_names
    return [f"x{j}" for j in range(count)] if names is None else [str(name) for name in names]


def _cells(columns: Columns, most: int) -> list[tuple[list[str], bool]]:
    """Each column's heading and visible cells, and whether it holds text."""
    shown = []
    for name, column in columns.items():
        if len(column) > most:
            values = [*column[: most - most // 2], ..., *column[len(column) - most // 2 :]]
        else:
            values = list(column)
        shown.append(([_cell(value) for value in (name, *values)], any(isinstance(value, str) for value in values)))
    return shown


def _cell(value: Any) -> str:
    if value is ...:
        return "..."
    if isinstance(value, float | np.floating):
        return f"{value + 0.0:.4g}"  # Adding 0 turns -0 into 0.
    text = str(value)
    text = text if text.isprintable() else repr(text)[1:-1]
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST // 2 - 3]}...{text[-_WIDEST // 2 :]}"
