"""Model functions as people write them for SciPy, each with its true parameters."""

import cmath
import functools
import math
import types
from dataclasses import dataclass
from math import exp, pi, sqrt

import numpy as np
import scipy.fft
import scipy.linalg
from numpy.polynomial import Polynomial, chebyshev
from scipy import integrate, interpolate, ndimage, optimize, signal, special, stats

X = np.linspace(0.3, 6, 45)
KNOTS = np.linspace(-3, 9, 25)
HUMP = 1 / (1 + (KNOTS - 3) ** 2)
KERNEL = np.hanning(9) / np.hanning(9).sum()
BACKGROUND = np.cos(X)
SETTINGS = types.SimpleNamespace(unit=2.0, table={"gain": 1.5})

POINTWISE, WHOLE = {}, {}


def among(kind, *truth):
    return lambda function: kind.setdefault(function.__name__, (function, truth))[0]


@among(POINTWISE, 2, 1.52, 4.03)
def three_pieces(x, slope, first, second):
    out = np.empty_like(x)
    for i, t in enumerate(x):
        if t <= first:
            out[i] = 0
        elif first < t < second:
            out[i] = slope * (t - first)
        else:
            out[i] = slope * (second - first)
    return out


@among(POINTWISE, 2, 0.7)
def refusing(x, a, k):
    if k < 0 or a < 0:
        raise ValueError(f"k is {k:.3f}")
    assert a < 1e6
    return a * np.exp(-k * x)


@among(POINTWISE, 2, 2.52, 0.7)
def joined_halves(x, a, knee, k):
    return np.concatenate([a * x[x < knee] / knee, a * np.exp(-k * (x[x >= knee] - knee))])


@among(POINTWISE, 2, 2.52)
def by_positions(x, a, knee):
    y = np.ones(len(x))
    late = np.where(x > knee)
    y[late] += a * (x[late] - knee)
    return y


@among(POINTWISE, 2, 0.7)
def in_place(x, a, k):
    y = x.copy()
    y *= -k
    np.exp(y, out=y)
    return np.divide(a * y, x, out=np.zeros_like(x), where=x != 0)


def _clipped_peak(x, height, centre, width):
    if width < 0.01:
        width = 0.01
    if height < 0:
        return 0 * x
    return height * np.exp(-(((x - centre) / width) ** 2))


@among(POINTWISE, 1, 2, 3, 2, 0.4)
def helpers_that_branch(x, a, b, c, d, width):
    heights = [a, b, c, d, a + b]
    return sum(_clipped_peak(x, h, k + 1, width * (1 + k / 9)) for k, h in enumerate(heights))


@among(POINTWISE, 2, 0.7)
def inner_imports(x, a, k):
    import math as m

    from scipy.special import erf

    return float(a) * erf(x * m.sqrt(k)) * SETTINGS.unit * SETTINGS.table["gain"]


@among(POINTWISE, 2, 0.7)
def scalar_or_array(x, a, k):
    if np.isscalar(x) or isinstance(x, (int, float)):
        return a * exp(-k * x)
    return np.array([scalar_or_array(t, a, k) for t in x])


@among(POINTWISE, 2, 0.7)
def returns_a_list(x, a, k):
    return [a / sqrt(2 * pi) * math.erfc(k * t) + max(t, k, 1) + math.log(t, 10) for t in x]


@dataclass
class Decay:
    floor: float

    @property
    def level(self):
        return math.sqrt(self.floor)

    def curve(self, x, a, k):
        self.latest = a
        return self.shaped(np.asarray(x), a, k) + self.level

    @staticmethod
    def shaped(x, a, k):
        return math.exp(a) * np.exp(-k * x)


class Doubled(Decay):
    def __call__(self, x, a, k):
        return 2 * super().curve(x, a, k)


@among(POINTWISE, 1.2, 0.4)
def layers(x, into, out):
    rates = np.zeros((2, 2))
    rates[0, 0], rates[1][0], rates[1, 1] = -into, into, -out
    return np.array([(scipy.linalg.expm(rates * t) @ [1, 0])[1] for t in x])


@among(POINTWISE, 1, 8, 0.3)
def warburg(x, series, parallel, tau):
    z = np.zeros(len(x), dtype=complex)
    root = np.sqrt(1j * x * tau)
    z += series + parallel * np.tanh(root) / root
    return z


@among(POINTWISE, 2, 0.5)
def tail(x, a, k):
    return [a * integrate.quad(lambda u: math.exp(-k * u * u), t, np.inf)[0] for t in x]


@among(POINTWISE, 0.4, 1.3)
def kepler(x, e, rate):
    return np.array(
        [optimize.fsolve(lambda E, M: E - e * np.sin(E) - M, t, rate * t)[0] for t in x]
    )


@among(POINTWISE, 2, 3.3)
def caught(x, a, onset):
    def one(t):
        try:
            return a * math.sqrt(t - onset)
        except ValueError:
            return 0.0

    return np.array([one(t) for t in x])


@among(POINTWISE, 2, 2.52)
def checked_first(x, a, knee):
    if np.any(x < 0):
        raise ValueError("x is a time")
    y, late = np.zeros(x.shape), x > knee
    if late.any():
        y[late] = a * (x[late] - knee)
    return y


@among(POINTWISE, 0.4, 1.3)
def kepler_at_once(x, e, rate):
    return optimize.newton(lambda E: E - e * np.sin(E) - rate * x, rate * x)


def _with_order(x, a, k, order):
    return a * special.jv(order, k * x)


POINTWISE |= {
    "method": (Decay(4).curve, (1, 0.7)),
    "callable": (Doubled(4), (1, 0.7)),
    "partial": (functools.partial(_with_order, order=2), (2, 0.9)),
    "vectorize": (np.vectorize(lambda x, a, c: a * min(x, c) if x > 1 else a), (2.0, 4.03)),
    "piecewise": (
        lambda x, a, c: np.piecewise(x, [x < c], [lambda t: a * t, lambda t: a * c]),
        (2, 4.03),
    ),
    "sorted": (lambda x, a, b: np.exp(-min(a, b) * x) - np.exp(-sorted([a, b])[1] * x), (0.3, 2)),
    "lists": (lambda x, a, b: np.sum([a * x, b * x**2], axis=0) + np.dot([a, b], [1, 2]), (2, 1)),
    "polynomial": (lambda x, *p: Polynomial(p)(x) + np.polyval(p, 1 / x), (2, 1, 0.3)),
    "chebyshev": (lambda x, *p: chebyshev.chebval(x / 6, p), (2, 1, 0.3, 0.5)),
    "table": (
        lambda x, a, b: a * HUMP[np.searchsorted(KNOTS, x)] + b * HUMP[x.astype(int)],
        (2, 1),
    ),
    "fitted knots": (lambda x, *p: np.interp(x, [0, 2, 7], p), (2, 1, 3)),
    "fitted spline": (lambda x, *p: interpolate.CubicSpline([0, 2, 4, 7], p)(x), (2, 1, 3, 2)),
    "interp1d": (lambda x, a, s: a * interpolate.interp1d(KNOTS, HUMP, "cubic")(x - s), (2, 0.4)),
    "pchip": (lambda x, a, s: a * interpolate.PchipInterpolator(KNOTS, HUMP)(x * s), (2, 1.1)),
    "splev": (lambda x, s: interpolate.splev(x - s, interpolate.splrep(KNOTS, HUMP)), (0.4,)),
    "tidied": (lambda x, a, k: np.round(a * np.exp(-round(k, 12) * x), 12), (2, 0.7)),
    "sawtooth": (lambda x, a, w: a * signal.sawtooth(w * x + 0.1, 0.5), (2, 1.1)),
    "on a grid": (lambda x, k: np.interp(x, (g := np.linspace(0, 7, 30)), np.cumsum(k**g)), (0.8,)),
    "cmath": (lambda x, a, k: [a * cmath.exp(complex(-k, 2) * t).real for t in x], (2, 0.4)),
    "phase": (lambda x, w, q: np.angle(1 / (w * w - x * x + 1j * x / q)), (3, 2)),
    "havriliak": (lambda x, e, t, a, b: 2 + e / (1 + (1j * x * t) ** a) ** b, (5, 0.6, 0.8, 0.6)),
    "stacked parts": (lambda x, a, t: np.log(a / (1 + 1j * x * t)).imag + a, (2, 0.6)),
    "voigt": (lambda x, a, s, g: a * special.voigt_profile(x - 3, s, g), (2, 0.5, 0.3)),
    "dawson": (lambda x, a, k: a * special.dawsn(k * x) + special.kv(k, x), (2, 0.7)),
    "hypergeometric": (lambda x, a, b: special.hyp1f1(a, b, -x), (1.2, 2.5)),
    "sphere": (lambda x, a, r: a * special.spherical_jn(1, r * x) / x, (2, 1.1)),
    "lower branch": (lambda x, k: special.lambertw(-np.exp(-1 - k * x), -1).real, (0.7,)),
    "inverse": (lambda x, a, b: [np.linalg.inv([[a, t], [1j, b]])[0, 0] for t in x], (2, 3)),
    "determinant": (
        lambda x, a: [np.linalg.det([[0, a, t], [t, 1, 0], [2, a, 1]]) for t in x],
        (2,),
    ),
    "tiny root": (
        lambda x, k: [optimize.brentq(lambda h, t: h * h - k * 1e-4 * (t - h), 0, 9, t) for t in x],
        (2,),
    ),
    "t.pdf": (lambda x, df, s: stats.t.pdf(x, df, loc=3, scale=s), (3, 0.8)),
    "beta.pdf": (lambda x, a, b: stats.beta(a, b).pdf(x / 5), (2, 3)),
    "beta.cdf": (lambda x, a, b: stats.beta.cdf(x, a, b, scale=5), (2, 3)),
    "gumbel_r.cdf": (lambda x, m, s: stats.gumbel_r.cdf(x, m, s), (2, 0.8)),
    "norm.ppf": (lambda x, m, s: stats.norm.ppf(x / 7, m, s), (2, 0.8)),
    "exponnorm.pdf": (lambda x, k, m: stats.exponnorm.pdf(x, k, m, 0.4), (2, 1.5)),
    "chi2.sf": (lambda x, df: stats.chi2.sf(x, df), (3,)),
    "cauchy.logpdf": (lambda x, m, s: stats.cauchy.logpdf(x, m, s), (3, 0.8)),
    "expon.pdf": (lambda x, s, pdf=stats.expon.pdf: pdf(x, scale=s), (2,)),
    "poisson.pmf": (lambda x, a, mu: a * stats.poisson.pmf(np.round(x), mu), (9, 2.5)),
    "binom.pmf": (lambda x, p: stats.binom.pmf(np.round(x), 8, p), (0.4,)),
}


@among(WHOLE, 1, 0.6, 2)
def stepped(x, start, rate, ceiling):
    y = [start]
    for step in np.diff(x):
        y.append(y[-1] + step * rate * y[-1] * (1 - y[-1] / ceiling))
    return y


@among(WHOLE, 1, 0.8)
def filled(x, start, kept):
    y = np.zeros(x.size)
    y[0] = start
    for i in range(1, len(y)):
        y[i] = max(kept * y[i - 1] + x[i] - 3, -2)
    return y


@among(WHOLE, 2, 1.52, 0.9)
def reconvolved(x, a, onset, tau):
    decay = np.zeros_like(x)
    late = x > onset
    decay[late] = a * (x[late] - onset) * np.exp(-(x[late] - onset) / tau)
    return signal.fftconvolve(decay, KERNEL)[: len(x)]


@among(WHOLE, 2, 0.3)
def diffused(x, a, width):
    k = np.fft.rfftfreq(len(x), x[1] - x[0])
    return np.fft.irfft(np.fft.rfft(a * (x > 2) * (x < 3)) * np.exp(-width * k**2), len(x))


@among(WHOLE, 2, 0.6)
def both_parts(x, a, tau):
    z = a / (1 + 1j * x * tau)
    return np.hstack([z.real, z.imag])


WHOLE |= {
    "centred": (lambda x, a, b: a * (x - x.mean()) + b / len(x), (2, 30)),
    "background": (lambda x, a, b: a * np.exp(-x) + b * BACKGROUND, (2, 1)),
    "by its top": (lambda x, a, k: a * (z := x * np.exp(-k * x)) / max(z), (2, 0.6)),
    "cumsum": (lambda x, a, k: a * np.cumsum(np.exp(-k * x)), (2, 0.6)),
    "gradient": (lambda x, a, k: np.gradient(a * np.tanh(k * (x - 3)), x), (2, 1.3)),
    "running area": (
        lambda x, a, k: integrate.cumulative_trapezoid(a * np.exp(-k / x), x, initial=0),
        (2, 1.3),
    ),
    "simpson": (lambda x, a, k: a * x**k / integrate.simpson(x**k, x=x), (2, 1.3)),
    "blurred": (lambda x, a, k: ndimage.gaussian_filter1d(a * np.exp(-k * x), 2), (2, 0.6)),
    "fitted kernel": (
        lambda x, s: np.convolve(x > 3, np.exp(-((KNOTS - 3) ** 2) / s), "same"),
        (2,),
    ),
    "correlated": (lambda x, a, k: np.correlate(a * x**k, KERNEL[1:], "same"), (2, 0.6)),
    "prime fft": (lambda x, a, k: abs(scipy.fft.fft(a * np.exp(-k * x), 131))[:45], (2, 0.6)),
    "resonator": (lambda x, b, r: signal.lfilter([b, 0.3], [2, -r, 0.5], np.sin(x)), (2, 0.6)),
    "resampled": (lambda x, s, k: np.interp(x - s, x, np.exp(-k * x) * x), (0.21, 0.6)),
    "fitted blur": (lambda x, a, s: ndimage.gaussian_filter1d(a * (x > 3), s), (2.0, 2.3)),
    "unwrapped": (lambda x, k: np.unwrap(np.angle(np.exp(1j * k * x))), (2,)),
    "interleaved": (lambda x, a, t: (a / (1 + 1j * x * t)).view(float), (2, 0.6)),
    "softmax": (lambda x, a, k: a * special.softmax(-k * x), (2, 0.6)),
}
