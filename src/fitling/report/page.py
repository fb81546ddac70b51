"""One self-contained HTML page, and the small tables that notebooks show."""

from __future__ import annotations

import base64
import functools
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

Rows = Sequence[Sequence[Any]]


@dataclass
class Page:
    title: str
    paragraphs: list[str]
    tables: dict[str, Rows] = field(default_factory=dict)
    """By heading. The first row names the columns."""
    pictures: dict[str, Callable[[Any], Any]] = field(default_factory=dict)
    """By heading. Each draws on a Matplotlib axes."""

    def html(self) -> str:
        pictures = {heading: _as_png(draw) for heading, draw in self.pictures.items()}
        return _templates().get_template("page.html").render(page=self, pictures=pictures)


def fragment(heading: str, rows: Rows, remarks: str = "") -> str:
    return (
        _templates()
        .get_template("fragment.html")
        .render(heading=heading, rows=rows, remarks=remarks.splitlines())
    )


@functools.cache
def _templates() -> Any:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("fitling.report"), autoescape=True, trim_blocks=True
    )


def _as_png(draw: Callable[[Any], Any]) -> str:
    from matplotlib.figure import Figure

    figure, file = Figure((6.0, 4.2), dpi=120, layout="constrained"), io.BytesIO()
    draw(figure.add_subplot())
    figure.savefig(file, format="png", metadata={"Software": None})
    return base64.b64encode(file.getvalue()).decode()
