"""What a command has to show, and the one place that shows and saves it."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fitling.report.text import printable


@dataclass
class Result:
    lines: list[str]
    summary: dict[str, Any]
    model: Any
    write_report: Callable[[Path], None]
    page: Callable[[], Any] | None = None
    """Makes the report's page, where more may be added to that."""

    def deliver(self, out: Path | None, report: Path | None, as_json: bool) -> None:
        # The model comes first: it is what took the time.
        if out:
            self.model.save(out)
        print(
            json.dumps(_plain(self.summary), indent=2)
            if as_json
            else "\n".join(map(printable, "\n".join(self.lines).split("\n")))
        )
        if out:
            tell(f"Saved the model to {out}.")
        if report:
            self.write_report(report)
            tell(f"Wrote the report to {report}.")


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
