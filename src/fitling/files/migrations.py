"""Records of earlier format versions, brought up to the present one."""

from __future__ import annotations

import numpy as np

from fitling.files.records import Record
from fitling.graph.node import Array


def migrated(kind: str, record: Record, version: int) -> Record:
    to_second = {
        "fit": _fit_with_status,
        "fits": _fits_with_directions,
        "tagger": _tagger_with_scaling,
    }
    record = to_second[kind](record) if version < 2 and kind in to_second else record
    to_third = {"regressor": _table_with_zones, "classifier": _table_with_zones}
    to_third["forecaster"] = _forecaster_in_batches
    return to_third[kind](record) if version < 3 and kind in to_third else record


def _table_with_zones(record: Record) -> Record:
    """Version 2 saved no calibration, and no zone: "" says that it is unknown."""
    model, encoding = record["model"], record["model"]["encoding"]
    encoding = encoding | {"sources": [source | {"zone": ""} for source in encoding["sources"]]}
    return record | {"model": model | {"encoding": encoding, "calibration": None}}


def _forecaster_with_meanings(record: Record) -> Record:
    table = dict(record["table"])
    meanings: Record = {name: {"name": name} for name in (table["target"], *table["known"])}
    for name, levels in table.pop("levels").items():
        meanings[name] |= {"kind": "category", "levels": levels}
    clock = {"day_first": table.pop("day_first"), "in_utc": table.pop("in_utc", False)}
    if time := table["time"]:
        kind = "number" if table["timeline"]["unit"] == "number" else "date"
        zone = "UTC" if clock["in_utc"] else None
        meanings[time] = {"name": time, "kind": kind, "zone": zone, **clock}
    return record | {"table": table | {"meanings": meanings}}


def _forecaster_in_batches(record: Record) -> Record:
    """Version 2 had a blend of lag models for each series, which held that series."""
    record = _forecaster_with_meanings(record)
    groups, blends = zip(*record["models"], strict=True)
    blends = tuple(blend | {"is_held": False} for blend in blends)
    series = [blend.pop("series") for blend in blends]
    models = {"series": series, "blends": [], "network": None, "engine": "numpy"}
    table = record["table"] | {"clock": None, "timeline": _timeline(**record["table"]["timeline"])}
    models["lag_blends"] = [[position, blend] for position, blend in enumerate(blends)]
    return record | {"groups": list(groups), "models": models, "table": table}


def _timeline(unit: str, origin: float, stride: float, offset: int) -> Record:
    """Business days were a unit of their own, and a month had one step."""
    if unit != "business day":
        days = [{"offset": offset}] * (unit == "month")
        return {"unit": unit, "origin": origin, "stride": stride, "days": days}
    week = np.busday_offset(np.datetime64(0, "D"), int(origin) + np.arange(5)).astype(np.int64)
    day, slots = 86_400_000_000, (week - week[0]).tolist()
    grid = {"origin": int(week[0]) * day + offset, "stride": day, "cycle": 7, "slots": slots}
    return {"unit": "microsecond", **grid, "days": []}


def _tagger_with_scaling(record: Record) -> Record:
    """Version 1 took named features' values as they came."""
    if "_table" not in record:
        return record
    return record | {"_scaling": np.array([[0.0], [1.0]]).repeat(len(record["_table"]), axis=1)}


def _fit_with_status(record: Record) -> Record:
    """Version 1 had a flag for the status, no plan, and its null directions in their own array."""
    old, status = record["uncertainty"], "converged" if record["converged"] else "not converged"
    uncertainty = old and {
        "directions": np.vstack([old["spread"], old["blind_directions"]]),
        "is_null": np.repeat([False, True], [len(old["spread"]), len(old["blind_directions"])]),
        "noise": np.sqrt(np.array(old["noise_variance"], float))[...],
        "freedom": np.array(old["degrees_of_freedom"], float),
    }
    return record | {"status": status, "plan": {}, "uncertainty": uncertainty}


def _fits_with_directions(record: Record) -> Record:
    """Version 1 had each group's covariance."""
    found, template = record["found"], _fit_with_status(record["template"])
    uncertainty = template["uncertainty"] and {
        **_directions_of(found["covariances"]),
        "noise": np.sqrt(found["noise_variances"]),
        "freedom": found["freedoms"].astype(float),
    }
    kept = {name: found[name] for name in ("thetas", "losses", "statuses")}
    return (
        record | kept | {"uncertainty": uncertainty, "template": template | {"uncertainty": None}}
    )


def _directions_of(covariances: Array) -> Record:
    variances, size = np.diagonal(covariances, 0, 1, 2), covariances.shape[-1]
    errors = np.sqrt(np.where(np.isfinite(variances) & (variances > 0), variances, 1))
    finite = np.where(np.isfinite(covariances), covariances, 0)
    sizes, vectors = np.linalg.eigh(finite / errors[:, None] / errors[..., None])
    root = np.sqrt(np.maximum(sizes, 0))[..., None] * vectors.swapaxes(1, 2) * errors[:, None]
    root[np.isnan(variances).any(axis=1)] = np.nan
    return {
        "directions": np.hstack([root, np.isinf(variances)[..., None] * np.eye(size)]),
        "is_null": np.hstack([np.zeros(variances.shape, bool), np.isinf(variances)]),
    }
