"""Seeded sums of peaks, tones, narrow lines and spots, each written as people write such models."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

import fitling as fl


class Case(NamedTuple):
    model: Callable | str
    x: np.ndarray
    y: np.ndarray
    clean: np.ndarray
    theta: object
    """Only shapes, where the model needs them."""


SHAPES = {
    "gaussian": lambda x, c, w: np.exp(-0.5 * ((x - c) / w) ** 2),
    "lorentzian": lambda x, c, w: w**2 / ((x - c) ** 2 + w**2),
    "pseudo_voigt": lambda x, c, w: (
        0.4 / (1 + ((x - c) / w) ** 2) + 0.6 * np.exp(-np.log(2) * ((x - c) / w) ** 2)
    ),
    "voigt": lambda x, c, w: special.voigt_profile(x - c, w, 0.5 * w) * w * 3.6,
}


def noisy(rng, model, x, clean, theta=None):
    return Case(
        model, x, clean + rng.normal(0, rng.uniform(0.005, 0.03), clean.shape), clean, theta
    )


def peak_list(rng, count, apart=0.0):
    """x, and a row of height, centre and width for each peak, `apart` times their widths apart."""
    origin, span = rng.choice([0, 1, 5]), 10 ** rng.uniform(-2, 4)
    x = span * (origin + np.linspace(0, 1, int(rng.integers(50, 120)) * max(count, 6)))
    while True:
        centres = span * (origin + np.sort(rng.uniform(0.05, 0.95, count)))
        widths = span / count * rng.uniform(0.08, 0.3, count) / (1 + apart)
        for k in range(1, count):
            centres[k] = max(centres[k], centres[k - 1] + apart * (widths[k] + widths[k - 1]))
        if centres[-1] < span * (origin + 0.96):
            return x, np.column_stack([rng.uniform(0.2, 1, count), centres, widths])


def starred_peaks(rng):
    x, peaks = peak_list(rng, count := int(rng.integers(3, 21)))
    shape = SHAPES[rng.choice(list(SHAPES))]

    def model(x, *params):
        y = params[0] + np.zeros_like(x)
        for k in range(1, len(params), 3):
            y = y + params[k] * shape(x, params[k + 1], params[k + 2])
        return y

    return noisy(rng, model, x, model(x, 0.3, *peaks.ravel()), [fl.unknown()] * (1 + 3 * count))


def array_peaks(rng):
    x, peaks = peak_list(rng, count := int(rng.integers(3, 21)))
    shape = SHAPES[rng.choice(list(SHAPES))]

    def model(x, heights, centres, widths, base, slope):
        return np.sum(heights * shape(x[:, None], centres, widths), axis=1) + base + slope * x

    theta = dict.fromkeys(["heights", "centres", "widths"], fl.unknown(count))
    return noisy(rng, model, x, model(x, *peaks.T, 0.2, 0.2 / x[-1]), theta)


def formula_peaks(rng):
    x, peaks = peak_list(rng, count := int(rng.integers(3, 21)))
    terms = [
        f"a{k} / (s{k} * sqrt(2*pi)) * exp(-(x - m{k})^2 / (2 * s{k}^2))" for k in range(count)
    ]
    clean = sum(h * SHAPES["gaussian"](x, c, w) for h, c, w in peaks)
    return noisy(rng, " + ".join([*terms, "base"]), x, clean + 0.1)


def one_width(rng):
    x, peaks = peak_list(rng, count := int(rng.integers(3, 21)))

    def model(x, heights, centres, width, share):
        z = ((x - centres) / width) ** 2
        return np.sum(heights * (share / (1 + z) + (1 - share) * 2**-z))

    clean = np.array([model(v, *peaks.T[:2], peaks[0, 2], 0.3) for v in x])
    return noisy(rng, model, x, clean, dict.fromkeys(["heights", "centres"], fl.unknown(count)))


def tones(rng):
    count, span = int(rng.integers(2, 11)), 10 ** rng.uniform(-3, 3)
    t = np.linspace(0, span, int(rng.integers(500, 3000)))
    t = np.sort(rng.uniform(0, span, len(t))) if rng.random() < 0.25 else t

    def model(t, size, rate, frequency, phase):
        return np.sum(size * np.exp(-rate * t) * np.cos(2 * np.pi * frequency * t + phase))

    limits = [(0.2, 1), (0.3 / span, 5 / span), (3 / span, len(t) / 8 / span), (-3, 3)]
    theta = [rng.uniform(low, high, count) for low, high in limits]
    clean = np.array([model(v, *theta) for v in t])
    return noisy(rng, model, t, clean, [fl.unknown(count)] * 4)


def narrow_lines(rng):
    count, x = int(rng.integers(1, 6)), np.linspace(400, 900, int(rng.choice([50_000, 200_000])))
    terms = [f"h{k} * exp(-((x - c{k}) / w{k})^2)" for k in range(count)]
    widths = rng.uniform(5, 20, count) * (x[1] - x[0])
    clean = sum(
        rng.uniform(0.1, 0.6) * np.exp(-(((x - rng.uniform(410, 890)) / w) ** 2)) for w in widths
    )
    return noisy(rng, " + ".join([*terms, "base + slope * x"]), x, clean + 1 + x / 2000)


def spots(rng):
    count, side = int(rng.integers(2, 11)), int(rng.integers(40, 130))
    xy = np.reshape(np.meshgrid(np.arange(side), np.arange(side)), (2, -1)).astype(float)

    def model(xy, sky, *stars):
        image = sky
        for flux, x0, y0, sx, sy in np.reshape(stars, (-1, 5)):
            image = image + flux * np.exp(-(((xy[0] - x0) / sx) ** 2) - ((xy[1] - y0) / sy) ** 2)
        return image

    limits = [(0.2, 1), *[(0.1 * side, 0.9 * side)] * 2, (1.5, 5), (1.5, 5)]
    stars = np.transpose([rng.uniform(low, high, count) for low, high in limits])
    return noisy(rng, model, xy, model(xy, 0.1, *stars.ravel()), [fl.unknown()] * (1 + 5 * count))


KINDS = [starred_peaks, array_peaks, formula_peaks, one_width, tones, narrow_lines, spots]
