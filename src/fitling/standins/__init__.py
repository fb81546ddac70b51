"""Tracing what NumPy's protocols never see: `math`, built-ins, `np.array`, and much of SciPy."""

# Importing these registers their stand-ins.
from fitling.standins import arrays, calculus, distributions, odes, python, scipy_functions, splines  # noqa: F401
