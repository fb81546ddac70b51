"""Write a function in NumPy, bring data, and get its parameters at machine-code speed."""

import importlib
from typing import TYPE_CHECKING, Any

from fitling.api.fitting import fit, minimize
from fitling.api.many import Fits, fit_many
from fitling.api.result import Fit
from fitling.api.scipy_style import curve_fit
from fitling.errors import FitlingError
from fitling.losses.loss import (
    Loss,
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
from fitling.models.blocks import Block, dense, dropout, embedding, lookup, stack
from fitling.models.examples import lagged
from fitling.models.parameters import unknown
from fitling.models.recurrence import scan
from fitling.models.signals import conv1d, residual, signal_mean
from fitling.training.optimizers import (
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
    from fitling.tasks.estimators import Classifier, Regressor

# These bring in pandas or scikit-learn, so they load when they are first used.
_LAZY = {"Classifier": "tasks.estimators", "Regressor": "tasks.estimators"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'fitling' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fitling.{_LAZY[name]}"), name)
