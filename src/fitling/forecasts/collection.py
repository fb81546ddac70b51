"""The models of all a table's series, fitted and run a batch at a time."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from fitling.engines.spreading import map_over
from fitling.errors import FitlingError
from fitling.files.records import Record, built, checked
from fitling.forecasts import pooled
from fitling.forecasts.blend import NAMES, Blend
from fitling.forecasts.lag_blend import Choices, LagBlend
from fitling.forecasts.series import Forecast, Series, batches
from fitling.graph.node import Array
from fitling.models.predictor import Predictor
from fitling.report.text import counted


@dataclass(frozen=True)
class Collection:
    series: list[Series]
    blends: list[tuple[list[int], Blend]]
    """Each with the positions of its series."""
    lag_blends: dict[int, LagBlend]
    network: Predictor | None
    network_engine: str

    @classmethod
    def fit(cls, series: list[Series], choices: Choices, pools: bool, client: Any) -> Collection:
        """A series that is too short for the lags that were asked for gets the default models."""
        runtime, lag_blends, network, engine = choices.runtime, {}, None, "numpy"
        hardware = replace(runtime.hardware, client=client)
        if choices.has_lags:
            found = map_over(functools.partial(LagBlend.fit, choices), series, hardware)
            lag_blends = {position: one for position, one in enumerate(found) if one}
        others = [position for position in range(len(series)) if position not in lag_blends]
        places = [[others[k] for k in batch] for batch in batches([series[k] for k in others])]
        work = functools.partial(Blend.fit, choices.calendar, runtime.hardware, pools)
        fitted = map_over(work, [[series[k] for k in own] for own in places], hardware)
        blends = [blend for blend, _ in fitted]
        if lessons := [own for _, own in fitted if own]:
            network, engine = pooled.trained(lessons, runtime)
            shares = (pooled.shares(network, own) for own in lessons)
            blends = [replace(b, pooling=own) for b, own in zip(blends, shares, strict=True)]
        return cls(series, list(zip(places, blends, strict=True)), lag_blends, network, engine)

    def forecast(self, known: Array, choices: Choices, level: float) -> Forecast:
        """`known` is by series, step ahead and column, and the results by series and step."""
        found, ahead = np.empty((3, *known.shape[:2])), np.arange(known.shape[1])
        for places, blend in self.blends:
            steps = np.array([self.series[k].next_step for k in places])[:, None] + ahead
            clocks = choices.calendar.clocks(steps)
            found[:, places] = blend.forecast(known[places], clocks, level, self.network)
        for place, lag_blend in self.lag_blends.items():
            found[:, place] = lag_blend.forecast(self.series[place], known[place], level)
        return Forecast(*found)

    def moved_on(self, longer: list[Series], choices: Choices) -> Collection:
        """The same models, after the later values of these series."""
        blends = []
        for places, blend in self.blends:
            own = [longer[k] for k in places]
            counts = np.array([longer[k].next_step - self.series[k].next_step for k in places])
            later = blend.after(own, counts, choices.calendar, choices.runtime.hardware)
            blends.append((places, later))
        return replace(self, series=longer, blends=blends)

    @property
    def engine(self) -> str:
        members = [member for one in self.lag_blends.values() for member in one.members]
        return min([member.engine for member in members] + [self.network_engine])

    def describe(self, choices: Choices) -> list[str]:
        shares, total = Counter[str](), len(self.series)
        for lag_blend in self.lag_blends.values():
            for member, share in zip(lag_blend.members, lag_blend.shares, strict=True):
                shares[member.name] += share / total
        remarks = Counter[str]()
        for _, blend in self.blends:
            own = (1 - blend.pooling) @ blend.shares.mean(axis=1) / total
            shares.update(dict(zip(NAMES, own, strict=True)))
            shares["a network of all the series"] += blend.pooling.sum() / total
            remarks.update(blend.remarks(choices.calendar))
        leaders = [f"{share:.0%} {name}" for name, share in shares.most_common(4) if share > 0.02]
        lines = [f"Models: {', '.join(leaders)}."]
        lines += [f"{s}{f', in {n:,} series' * (total > 1)}." for s, n in remarks.items() if n]
        if self.lag_blends and (short := total - len(self.lag_blends)):
            lines.append(f"{counted(short, 'short one')} got the default models, not the lags.")
        return lines

    def to_record(self) -> Record:
        return {
            "series": [vars(one) for one in self.series],
            "blends": [[places, asdict(blend)] for places, blend in self.blends],
            "lag_blends": [[place, one.to_record()] for place, one in self.lag_blends.items()],
            "network": self.network and self.network.to_record(),
            "engine": self.network_engine,
        }

    @classmethod
    def from_record(cls, record: Record) -> Collection:
        series = [built(Series, one) for one in record["series"]]
        blends = [(own, Blend.from_record(one)) for own, one in record["blends"]]
        lag_blends = {k: LagBlend.from_record(one, series[k]) for k, one in record["lag_blends"]}
        places = checked("places", [*lag_blends, *(k for own, _ in blends for k in own)], list[int])
        if sorted(places) != list(range(len(series))) or not _are_sound(series):
            raise FitlingError("the models do not suit the series")
        network = None if record["network"] is None else Predictor.from_record(record["network"])
        return cls(series, blends, lag_blends, network, checked("engine", record["engine"], str))


def _are_sound(series: Sequence[Series]) -> bool:
    shapes = [(one.values.ndim, one.known.shape[1:]) for one in series]
    is_alike = set(shapes) == {(1, (series[0].known.shape[1],))}
    return is_alike and all(0 < len(one.values) <= len(one.known) for one in series)
