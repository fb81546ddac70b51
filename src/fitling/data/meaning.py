"""What a column means. It is learnt from the training rows, and saved with the model."""

from __future__ import annotations

import datetime
import zoneinfo
from dataclasses import dataclass, field
from typing import Literal

from fitling.errors import FitlingError

Kind = Literal["number", "date", "time", "duration", "category", "text"]
UNRECORDED = ""
"""The zone of a model from before zones were saved."""


@dataclass(frozen=True)
class Meaning:
    name: str
    kind: Kind = "number"
    unit: str = ""
    decimal: str | None = None
    is_grouped: bool = False
    """Whether the other mark set thousands apart."""
    day_first: bool | None = None
    zone: str | None = None
    """Dates are read on this zone's clock. With none, each is read on the clock that it shows."""
    in_utc: bool = False
    """Whether to count in UTC after all, where no hour repeats as summer ends."""
    origin: str = "1970-01-01"
    """As a number, a date is the days since this one."""
    levels: list[str] = field(default_factory=list)
    """A category's values. Their codes count from 1."""
    words: int = 0
    buckets: int = 0
    """The most words that are read of a text, and how many codes they are hashed to."""

    def __post_init__(self) -> None:
        datetime.datetime.fromisoformat(self.origin)
        if self.zone and not self.zone.startswith("UTC"):
            zoneinfo.ZoneInfo(self.zone)
        if (self.kind == "text") != (
            self.words > 0
        ) or not 0 <= self.words <= self.buckets <= 2**24:
            raise FitlingError(f"the words of {self.name!r} do not suit its kind")

    @property
    def measure(self) -> str:
        """What the column's numbers count."""
        since = f"days since {self.origin}{' UTC' * self.in_utc}"
        own = {"date": since, "time": "seconds since midnight", "duration": "seconds"}
        return own.get(self.kind, self.unit)

    @property
    def label(self) -> str:
        return f"{self.name} ({self.measure})" if self.measure else self.name
