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
