"""The usual shapes of a spectral line, for formulas. Each has an area of 1."""

from __future__ import annotations

import math

import numpy as np

from fitling.graph.special import special
from fitling.graph.traced import Tensor


def gaussian(x: Tensor, centre: Tensor, sigma: Tensor) -> Tensor:
    return np.exp(-0.5 * ((x - centre) / sigma) ** 2) / (abs(sigma) * math.sqrt(2 * math.pi))


def lorentzian(x: Tensor, centre: Tensor, gamma: Tensor) -> Tensor:
    """`gamma` is half the width at half the height."""
    return abs(gamma) / math.pi / ((x - centre) ** 2 + gamma**2)


def voigt(x: Tensor, centre: Tensor, sigma: Tensor, gamma: Tensor) -> Tensor:
    return special("voigt_profile", x - centre, abs(sigma), abs(gamma))


def pseudo_voigt(x: Tensor, centre: Tensor, width: Tensor, share: Tensor) -> Tensor:
    """Of one full width at half height, with this share of Lorentzian."""
    sigma = width / math.sqrt(8 * math.log(2))
    return share * lorentzian(x, centre, width / 2) + (1 - share) * gaussian(x, centre, sigma)


ALL = gaussian, lorentzian, voigt, pseudo_voigt
