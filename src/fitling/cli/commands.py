"""The commands and their options. The work of each is imported only when it runs."""

import enum
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from fitling.cli import options as o
from fitling.cli.options import option
from fitling.cli.output import tell

app = typer.Typer(
    help="Fit a model to a table, a formula to points, or a forecast to a series.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
)

_TABLE, _FORMULA, _SERIES = "For a network (the default)", "For a formula", "The series"
_PEAKS = "For peaks (also --sigma, --absolute-sigma and --loss)"
Target = Annotated[
    str,
    typer.Option(
        metavar="COLUMN",
        help="The column to predict: its name, or its position from 0 (-1 is the last).",
        show_default=False,
    ),
]
Future = Annotated[
    Path | None, option(_SERIES, "A table with the coming values of the known columns.", "FILE")
]


class LossName(enum.StrEnum):
    SQUARED = "squared"
    ABSOLUTE = "absolute"
    POISSON = "poisson"
    BINOMIAL = "binomial"


class Interval(enum.StrEnum):
    PROFILE = "profile"
    LINEAR = "linear"
    BOOTSTRAP = "bootstrap"


class _WithBarePeaks(TyperCommand):
    """Typer has no option whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        pairs = zip(args, [*args[1:], ""], strict=False)
        whole = [
            f"{a}=auto" if a == "--peaks" and not re.fullmatch(r"-?\d+|auto", b) else a
            for a, b in pairs
        ]
        return super().parse_args(ctx, whole)


@app.command(cls=_WithBarePeaks)
def fit(
    data: o.Data,
    target: Target,
    drop: Annotated[
        list[str] | None, option(_TABLE, "Leave a column out. May be repeated.", "COLUMN")
    ] = None,
    keep: Annotated[
        list[str] | None,
        option(_TABLE, "Use a column though it looks like an identifier.", "COLUMN"),
    ] = None,
    category: Annotated[
        list[str] | None, option(_TABLE, "Treat a column of numbers as categories.", "COLUMN")
    ] = None,
    task: Annotated[
        o.Task | None,
        option(
            _TABLE,
            "regression or classification. By default, text or two values mean classes.",
            "TASK",
        ),
    ] = None,
    layers: Annotated[str | None, option(_TABLE, "The hidden layers' widths.", "64,64")] = None,
    epochs: Annotated[
        int | None, option(_TABLE, "The most passes over the rows.", "N", min=1)
    ] = None,
    test: Annotated[
        Path | None, option(_TABLE, "Score on this table, rather than on a fifth of DATA.", "FILE")
    ] = None,
    group: Annotated[
        str | None, option(_TABLE, "Hold out whole groups of rows, such as patients.", "COLUMN")
    ] = None,
    time: Annotated[str | None, option(_TABLE, "Hold out the latest rows.", "COLUMN")] = None,
    refit: Annotated[
        bool, option(_TABLE, "After scoring, fit all of DATA, and save that.", None, "--refit")
    ] = False,
    class_weight: Annotated[
        list[str] | None, option(_TABLE, "balanced, or a class's weight. May be repeated.", "yes=5")
    ] = None,
    checkpoint: Annotated[
        Path | None, option(_TABLE, "Keep the fit's state here, and resume from it.", "FILE")
    ] = None,
    formula: Annotated[
        list[str] | None,
        option(
            _FORMULA,
            'Such as "a * exp(-k * t) + c". Names that are not columns are parameters. '
            "Repeat it to compare formulas.",
            "TEXT",
        ),
    ] = None,
    start: Annotated[
        list[str] | None, option(_FORMULA, "A starting value. Others are guessed.", "k=1")
    ] = None,
    bound: Annotated[
        list[str] | None, option(_FORMULA, "Lower and upper bounds; either may be empty.", "k=0:")
    ] = None,
    fix: Annotated[
        list[str] | None, option(_FORMULA, "Hold a parameter at a value.", "c=0")
    ] = None,
    sigma: Annotated[str | None, option(_FORMULA, "Each point's uncertainty.", "COLUMN")] = None,
    x_sigma: Annotated[
        str | None, option(_FORMULA, "The uncertainty of the formula's one input.", "COLUMN")
    ] = None,
    weights: Annotated[
        str | None, option(_FORMULA, "Each point's weight, or its number of trials.", "COLUMN")
    ] = None,
    derive: Annotated[
        list[str] | None,
        option(_FORMULA, "Also report this formula of the parameters.", '"log(2) / k"'),
    ] = None,
    inverse: Annotated[
        list[float] | None,
        option(_FORMULA, "Read x back from a new y. Repeat it for replicates.", "Y"),
    ] = None,
    interval: Annotated[
        Interval | None,
        option(_FORMULA, "profile (the default, if quick), linear or bootstrap.", "METHOD"),
    ] = None,
    absolute_sigma: Annotated[
        bool,
        option(_FORMULA, "Take sigma as true sizes, not relative ones.", None, "--absolute-sigma"),
    ] = False,
    loss: Annotated[
        LossName | None,
        option(
            _FORMULA,
            "squared (the default), absolute for outliers, poisson for counts, or binomial for "
            "shares, with --weights.",
            "LOSS",
        ),
    ] = None,
    by: Annotated[
        str | None, option(_FORMULA, "Make a fit for each value of this column.", "COLUMN")
    ] = None,
    shared: Annotated[
        list[str] | None, option(_FORMULA, "With --by: a parameter that all groups share.", "NAME")
    ] = None,
    peaks: Annotated[
        str | None, option(_PEAKS, "Fit N peaks or, with no N, as many as the data support.", "[N]")
    ] = None,
    x: Annotated[
        str | None, option(_PEAKS, "By default, the only other column.", "COLUMN", "--x")
    ] = None,
    shape: Annotated[
        str | None,
        option(_PEAKS, "gaussian (the default), lorentzian, voigt or pseudo_voigt.", "NAME"),
    ] = None,
    background: Annotated[
        int | None,
        option(_PEAKS, "The degree of the polynomial under them. By default 1.", "N", min=0),
    ] = None,
    out: o.Out = None,
    report: o.Report = None,
    json: o.Json = False,
    header: o.Header = None,
    encoding: o.Encoding = "utf-8",
    skip: o.Skip = None,
    sheet: o.Sheet = None,
    decimal: o.DecimalMark = None,
    dates: o.DateOrder = None,
    seed: o.Seed = 0,
    engine: o.EngineName = o.Engine.AUTO,
    threads: o.Threads = None,
    cluster: o.Cluster = None,
) -> None:
    """Fit a network, or a formula, to one column of a table. On a .conllu file, fit a tagger."""
    from fitling.files.conllu import is_conllu

    o.check_outputs([out, report, checkpoint], [data, test])
    running: dict[str, Any] = {"engine": engine.value, "threads": threads}
    for_tables = {
        "drop": drop,
        "keep": keep,
        "category": category,
        "task": task,
        "layers": layers,
        "checkpoint": checkpoint,
        "group": group,
        "time": time,
        "refit": refit,
        "class_weight": class_weight,
    }
    for_formulas = {
        "start": start,
        "bound": bound,
        "fix": fix,
        "sigma": sigma,
        "x_sigma": x_sigma,
        "weights": weights,
        "derive": derive,
        "inverse": inverse,
        "interval": interval,
        "absolute_sigma": absolute_sigma,
        "loss": loss,
        "by": by,
        "shared": shared,
        "cluster": cluster,
    }
    reading = o.file_options(header, encoding, skip, sheet, decimal, dates, category or ())
    if peaks is None:
        o.refuse_unused("without --peaks", x=x, shape=shape, background=background is not None)
    if is_conllu(data):
        from fitling.cli.tagging import fit_tagger

        o.refuse_unused(
            "to a CoNLL-U file", formula=formula, peaks=peaks, **for_tables, **for_formulas
        )
        o.refuse_unused(
            "to a CoNLL-U file",
            header=header is not None,
            skip=skip,
            sheet=sheet,
            decimal=decimal,
            dates=dates,
        )
        result = fit_tagger(data, target, test, encoding, epochs=epochs, seed=seed, **running)
    elif peaks is not None:
        from fitling.cli.curves import LOSSES
        from fitling.cli.peaks import fit_spectrum

        others = {
            k: v for k, v in for_formulas.items() if k not in ("sigma", "absolute_sigma", "loss")
        }
        o.refuse_unused(
            "to peaks", formula=formula, test=test, epochs=epochs, **for_tables, **others
        )
        running |= {
            "loss": LOSSES[loss or "squared"],
            "absolute_sigma": absolute_sigma,
            "seed": seed,
        }
        running |= {
            "shape": shape or "gaussian",
            "background": 1 if background is None else background,
        }
        result = fit_spectrum(data, reading, target, x, sigma, peaks, **running)
    elif not formula:
        from fitling.cli.tables import fit_table
        from fitling.tables.job import Roles

        o.refuse_unused("without --formula", **for_formulas)
        roles = Roles(target, task.value if task else None, drop or (), keep or (), group, time)
        chosen = data, reading, roles, layers, class_weight, test, checkpoint, refit, seed
        result = fit_table(*chosen, **running, epochs=epochs)
    else:
        from fitling.cli.curves import Columns, Questions
        from fitling.cli.formulas import fit_formulas, settings_from

        o.refuse_unused("to a formula", test=test, epochs=epochs, **for_tables)
        o.refuse_unused("without --by", shared=shared and not by)
        o.refuse_unused("with --by", inverse=by and inverse)
        settings = settings_from(start or [], bound or [], fix or [], loss or LossName.SQUARED)
        settings |= running | {"absolute_sigma": absolute_sigma, "seed": seed}
        columns = Columns(target, sigma, x_sigma, weights, by)
        questions = Questions(derive or (), inverse or (), interval and interval.value)
        with o.connected(cluster) as client:
            settings |= {"client": client} | ({"shared": shared or ()} if by else {})
            result = fit_formulas(data, reading, formula, columns, questions, settings)
    result.deliver(out, report, json)


@app.command()
def forecast(
    data: o.Data,
    target: Target,
    horizon: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many steps ahead.", show_default=False)
    ],
    time: Annotated[
        str | None,
        option(_SERIES, "By default the column of dates, or else the order of rows.", "COLUMN"),
    ] = None,
    lags: Annotated[
        int | None, option(_SERIES, "How many past values the model sees.", "N", min=1)
    ] = None,
    season: Annotated[
        float | None, option(_SERIES, "A season's length in steps. Dates imply it.", "N")
    ] = None,
    known: Annotated[
        list[str] | None,
        option(_SERIES, "A column whose future is known. May be repeated.", "COLUMN"),
    ] = None,
    future: Future = None,
    by: Annotated[
        str | None, option(_SERIES, "Forecast a series for each value of this column.", "COLUMN")
    ] = None,
    origins: Annotated[
        int, option(_SERIES, "Horizons in the backtest: 8 by default, 0 for none.", "N", min=0)
    ] = 8,
    out: o.Out = None,
    report: o.Report = None,
    json: o.Json = False,
    header: o.Header = None,
    encoding: o.Encoding = "utf-8",
    skip: o.Skip = None,
    sheet: o.Sheet = None,
    decimal: o.DecimalMark = None,
    dates: o.DateOrder = None,
    seed: o.Seed = 0,
    engine: o.EngineName = o.Engine.AUTO,
    threads: o.Threads = None,
    cluster: o.Cluster = None,
) -> None:
    """Predict the next values of a series, with 90% intervals and a backtest."""
    from fitling.cli.forecasts import forecast_file
    from fitling.forecasts.forecaster import Forecaster

    o.check_outputs([out, report], [data, future])
    o.refuse_unused("without --known", future=future and not known)
    forecaster = Forecaster(lags, season=season, seed=seed, engine=engine.value, threads=threads)
    reading = o.file_options(header, encoding, skip, sheet, decimal, dates)
    with o.connected(cluster) as client:
        result = forecast_file(
            forecaster,
            data,
            reading,
            target,
            horizon,
            time,
            known or [],
            future,
            by,
            origins,
            client,
        )
    result.deliver(out, report, json)


@app.command()
def predict(
    model: o.Model,
    data: o.Data,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A .csv, .tsv or .parquet file. By default, standard output.",
            show_default=False,
        ),
    ] = None,
    level: Annotated[
        float | None,
        typer.Option(
            metavar="0.9",
            help="Add intervals, or sets of classes, that hold this share of true values.",
            show_default=False,
        ),
    ] = None,
    header: o.Header = None,
    encoding: o.Encoding = "utf-8",
    skip: o.Skip = None,
    sheet: o.Sheet = None,
    decimal: o.DecimalMark = None,
    dates: o.DateOrder = None,
) -> None:
    """Write each row of a table with its prediction, and the probability of each class."""
    from fitling.cli.predictions import predict_file

    o.check_outputs([out], [model, data])
    predict_file(
        model, data, o.file_options(header, encoding, skip, sheet, decimal, dates), out, level
    )


@app.command()
def export(
    model: o.Model,
    file: Annotated[
        Path, typer.Argument(metavar="FILE.onnx", help="Where to write it.", show_default=False)
    ],
) -> None:
    """Write a model as ONNX, with its preprocessing, for other languages and runtimes."""
    from fitling.saved.export import export as export_model
    from fitling.saved.loading import load

    o.check_outputs([file], [model])
    export_model(load(model), file)
    tell(f"Wrote {file}.")
