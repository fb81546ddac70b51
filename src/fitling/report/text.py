"""Numbers and tables as plain text."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence


def figure(value: float, digits: int = 4) -> str:
    """A number to some significant digits, without an exponent where it can do without."""
    if math.isfinite(value) and 10**digits <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def to_its_error(value: float, error: float) -> str:
    """A number with the digits that its standard error justifies, and two more."""
    if not (0 < error < math.inf and value):
        return f"{value:.7g}"
    return f"{value:.{min(max(math.ceil(math.log10(abs(value) / error)) + 3, 4), 12)}g}"


def rounded(value: float, error: float) -> str:
    """A number down to the second digit of its error."""
    if not (0 < error < math.inf and math.isfinite(value)):
        return f"{value:.6g}"
    size = math.floor(math.log10(max(abs(value), error)))
    last = max(math.floor(math.log10(float(f"{error:.2g}"))) - 1, size - 11)
    if -5 < size < 7:
        return f"{round(value, -last) + 0.0:.{max(-last, 0)}f}"
    own = math.floor(math.log10(abs(value))) if value else last
    return f"{value:.{own - last}e}" if own >= last and value else "0"


def printable(text: object) -> str:
    """Users' text, with control characters spelt out so that they cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def table(rows: Sequence[Sequence[object]], left: int = 1) -> str:
    """Aligned columns: the first few to the left, and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  "
        + "   ".join(
            cell.ljust(width) if k < left else cell.rjust(width)
            for k, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def listed(items: Sequence[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + ", ..." * (len(items) > most)


def named_figures(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {figure(v)}" for name, v in values.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
