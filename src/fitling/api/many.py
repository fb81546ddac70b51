"""`fit_many`: one model, fitted to each of many groups of points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fitling.api.fits import Fits, grouped
from fitling.api.result import Fit
from fitling.api.setup import as_dicts, controls_for, given_values, with_bounds, with_fixed
from fitling.errors import FitlingError
from fitling.graph.node import Array, Node
from fitling.losses.data import Data
from fitling.losses.loss import Loss, mse_loss
from fitling.losses.problem import DataProblem
from fitling.models.examples import as_numbers, by_name, in_row, is_all_finite
from fitling.models.model import Recipe
from fitling.models.parameters import check_names, plain_value
from fitling.models.predictor import Predictor
from fitling.training.many import Groups, Outcomes, Status
from fitling.training.outcome import Uncertainty, history_of
from fitling.training.residuals import MOST_COMPILED_PARAMETERS
from fitling.training.shared import Sharing
from fitling.training.uncertainty import has_errors, typical_variance


def fit_many(
    model: Any,
    x: Any,
    y: Any,
    theta: Any = None,
    *,
    by: Any = None,
    shared: Sequence[str] = (),
    loss: Loss = mse_loss,
    weights: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    bounds: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    client: Any = None,
) -> Fits:
    """Fits the model to each row of y or, with `by`, to each group of rows of a long table.

    Points that are NaN or masked are left out. Parameters named in `shared` take one value for all
    groups. A group that cannot be fitted gets NaN and a status, and stops nothing.
    """
    controls = controls_for(engine, threads, seed, client)
    bounds, fixed = as_dicts(bounds, fixed)
    shared = [shared] if isinstance(shared, str) else list(shared or ())
    recipe = Recipe.of(model, x, theta, declared=[*bounds, *fixed, *shared])
    given = {"x": by_name(x, recipe.columns), "y": y, "weights": weights, "sigma": sigma}
    arrays = {
        name: as_numbers(values, name) for name, values in given.items() if values is not None
    }
    groups, data, codes = _from_rows(arrays) if by is None else _from_long_table(arrays, by)
    if by is None and hasattr(y, "columns") and hasattr(y, "index") and y.index.is_unique:
        groups = y.index.tolist()
    start, held = with_fixed(recipe.start(data.x.shape[1:], theta), fixed)
    check_names(shared, list(start), "shared")
    data, counts, statuses = _usable(data, codes, len(groups))
    problem = with_bounds(
        DataProblem.of(recipe.traced(data.x.shape[1:], start), loss, data, held), start, bounds
    )
    if loss.stiffness is None or problem.size > MOST_COMPILED_PARAMETERS:
        raise FitlingError(
            f"fit_many takes up to {MOST_COMPILED_PARAMETERS} parameters, and a squared, absolute, "
            "Huber, quantile or Poisson loss. For other models, call fl.fit in a loop."
        )
    is_shared = problem.flattened(
        [np.full(p.shape, p.attrs[0] in shared) for p in problem.parameters]
    )
    is_short = counts * problem.prediction.size < np.sum(is_shared == 0)
    statuses[(statuses == Status.CONVERGED) & is_short] = Status.TOO_FEW_POINTS
    found, is_fitted = (
        Outcomes.failed(len(groups), problem.size, statuses),
        statuses == Status.CONVERGED,
    )
    if not is_fitted.all():
        problem = replace(problem, data=problem.data[np.repeat(is_fitted, counts)])
    firsts = np.cumsum(counts * is_fitted) - counts * is_fitted
    if is_fitted.any():
        solver = Groups(
            problem, np.stack([firsts, counts], axis=1)[is_fitted], controls, absolute_sigma
        )
        solved = _solved(solver, given_values(problem, start), is_shared > 0)
        found[slice(None) if is_fitted.all() else is_fitted] = solved
        engine = solver.runner.engine
    template = _template(problem, start, engine, controls.hardware)
    return Fits(groups, counts, engine, found, template, (problem, firsts))


def _solved(groups: Groups, given: Mapping[Node, Array], is_shared: Array) -> Outcomes:
    """The outcomes, with losses and noise in the user's terms."""
    if is_shared.any():
        found = Sharing(groups, groups.optima(given).theta, is_shared).fit()
    else:
        found = groups.fit(given)
    has_failed = found.statuses == Status.NOT_FINITE
    found.thetas[has_failed] = found.covariances[has_failed] = np.nan
    found.losses /= groups.points if groups.problem.is_mean else 1
    found.noise_variances *= typical_variance(groups.problem.loss, groups.problem.data)
    return found


def _template(problem: DataProblem, start: Mapping[str, Any], engine: str, hardware: Any) -> Fit:
    fixed = [parameter.attrs[0] for parameter in problem.fixed]
    values = {
        name: value if name in fixed else np.zeros(value.shape) for name, value in start.items()
    }
    return Fit(
        params={name: plain_value(value) for name, value in values.items()},
        loss=np.nan,
        history=history_of(np.empty(0)),
        converged=False,
        message="",
        engine=engine,
        loss_name=problem.loss.name,
        rows=0,
        fixed=fixed,
        _predictor=Predictor(problem.model, values, hardware),
        _uncertainty=Uncertainty.of_covariance(np.eye(problem.size), 0, 0)
        if has_errors(problem.loss)
        else None,
        _targets=problem.loss.targets,
    )


def _from_rows(arrays: dict[str, Array]) -> tuple[list[Any], Data, Array | None]:
    x, y = arrays["x"], arrays["y"]
    if y.ndim < 2 or not y.size:
        raise FitlingError(
            f"y has shape {y.shape}, but needs a row of points for each fit. For a long table, "
            "pass by=."
        )
    if x.shape[:2] != y.shape[:2]:
        if x.shape[:1] != y.shape[1:2]:
            raise FitlingError(
                f"The lengths differ: each row of y has {y.shape[1]} points, but x has shape "
                f"{x.shape}."
            )
        arrays["x"] = np.broadcast_to(x, (len(y), *x.shape))
    for name in {"weights", "sigma"} & set(arrays):
        if arrays[name].shape not in ((), y.shape[1:2], y.shape[:2], (len(y), 1)):
            raise FitlingError(f"{name} has shape {arrays[name].shape}, but y has {y.shape}.")
        arrays[name] = np.broadcast_to(arrays[name], y.shape[:2])
    long = {name: np.ascontiguousarray(a).reshape(-1, *a.shape[2:]) for name, a in arrays.items()}
    return list(range(len(y))), Data(**long), None


def _from_long_table(arrays: dict[str, Array], by: Any) -> tuple[list[Any], Data, Array]:
    if np.ndim(by) != 1 or not len(by):
        raise FitlingError("by holds the group of each row, as in by=table['well'].")
    groups, codes = grouped(by)
    arrays = {
        name: array if array.ndim else np.full(len(codes), array) for name, array in arrays.items()
    }
    if any(len(array) != len(codes) for array in arrays.values()):
        lengths = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise FitlingError(f"The lengths differ: by has {len(codes)} rows, but {lengths}.")
    order = np.argsort(codes, kind="stable")
    return groups, Data(**arrays)[order], codes[order]


def _usable(data: Data, codes: Array | None, groups: int) -> tuple[Data, Array, Array]:
    """The points that are not missing, their count in each group, and what already ails a group."""
    statuses = np.full(groups, Status.CONVERGED)
    if (
        codes is None
        and data.weights is None
        and data.sigma is None
        and all(map(is_all_finite, data.columns))
    ):
        return data, np.full(groups, len(data) // groups), statuses

    codes = np.arange(len(data)) // (len(data) // groups) if codes is None else codes
    kept = ~in_row(~np.isfinite(data.x)) & ~in_row(~np.isfinite(data.y))
    kept &= True if data.weights is None else data.weights != 0
    counts = np.bincount(codes[kept], minlength=groups)
    statuses[counts == 0] = Status.NO_POINTS
    for values in (data.weights, data.sigma):
        if values is not None:
            statuses[codes[kept & in_row(~((values > 0) & (values < np.inf)))]] = (
                Status.BAD_SIGMA_OR_WEIGHT
            )
    return data if kept.all() else data[kept], counts, statuses
