"""Write a function in NumPy, bring data, and get its parameters at machine-code speed."""

import importlib
from typing import TYPE_CHECKING, Any

from fitling.api.fitting import fit, minimize
from fitling.api.result import Fit
from fitling.data.examples import lagged
from fitling.errors import FitlingError
from fitling.losses.loss import (
    Loss,
    binary_cross_entropy_loss,
    binomial_loss,
    cross_entropy_loss,
    huber_loss,
    kl_loss,
    l2_loss,
    mae_loss,
    mse_loss,
    poisson_loss,
    quantile_loss,
)
from fitling.losses.objective import gradient
from fitling.models.activations import hard_sigmoid, relu, sigmoid, softmax
from fitling.models.blocks import Block, dense, dropout, embedding, flatten, layer_norm, lookup
from fitling.models.networks import parallel, residual, stack
from fitling.models.parameters import unknown
from fitling.solve.optimizers import (
    Optimizer,
    adam,
    cosine_decay,
    exponential_decay,
    lbfgs,
    levenberg_marquardt,
    rmsprop,
    sgd,
)

if TYPE_CHECKING:
    from fitling.api.comparing import compare
    from fitling.api.fits import Fits
    from fitling.api.joint import fit_jointly
    from fitling.api.many import fit_many
    from fitling.api.peaks import fit_peaks
    from fitling.api.scipy_style import curve_fit
    from fitling.api.search import accuracy, search
    from fitling.forecasts.forecaster import Forecaster
    from fitling.graph.scanning import scan
    from fitling.losses.crf import crf, crf_loss
    from fitling.models.derivative import derivative
    from fitling.models.images import conv2d, max_pool
    from fitling.models.signals import attention, conv1d, gru, lstm, signal_mean
    from fitling.saved.export import export
    from fitling.saved.loading import load
    from fitling.tables.estimators import Classifier, Regressor
    from fitling.tagging.tagger import Tagger

__all__ = [
    "Block",
    "Classifier",
    "Fit",
    "FitlingError",
    "Fits",
    "Forecaster",
    "Loss",
    "Optimizer",
    "Regressor",
    "Tagger",
    "accuracy",
    "adam",
    "attention",
    "binary_cross_entropy_loss",
    "binomial_loss",
    "compare",
    "conv1d",
    "conv2d",
    "cosine_decay",
    "crf",
    "crf_loss",
    "cross_entropy_loss",
    "curve_fit",
    "dense",
    "derivative",
    "dropout",
    "embedding",
    "exponential_decay",
    "export",
    "fit",
    "fit_jointly",
    "fit_many",
    "fit_peaks",
    "flatten",
    "gradient",
    "gru",
    "hard_sigmoid",
    "huber_loss",
    "kl_loss",
    "l2_loss",
    "lagged",
    "layer_norm",
    "lbfgs",
    "levenberg_marquardt",
    "load",
    "lookup",
    "lstm",
    "mae_loss",
    "max_pool",
    "minimize",
    "mse_loss",
    "parallel",
    "poisson_loss",
    "quantile_loss",
    "relu",
    "residual",
    "rmsprop",
    "scan",
    "search",
    "sgd",
    "sigmoid",
    "signal_mean",
    "softmax",
    "stack",
    "unknown",
]

# These load when they are first used, which keeps `import fitling` quick.
_LAZY = {
    "Fits": "api.fits",
    "fit_many": "api.many",
    "fit_peaks": "api.peaks",
    "curve_fit": "api.scipy_style",
    "accuracy": "api.search",
    "search": "api.search",
    "crf": "losses.crf",
    "crf_loss": "losses.crf",
    "scan": "graph.scanning",
    "conv1d": "models.signals",
    "derivative": "models.derivative",
    "compare": "api.comparing",
    "fit_jointly": "api.joint",
    "attention": "models.signals",
    "gru": "models.signals",
    "lstm": "models.signals",
    "conv2d": "models.images",
    "max_pool": "models.images",
    "signal_mean": "models.signals",
    "Classifier": "tables.estimators",
    "Regressor": "tables.estimators",
    "export": "saved.export",
    "Forecaster": "forecasts.forecaster",
    "load": "saved.loading",
    "Tagger": "tagging.tagger",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'fitling' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"fitling.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
