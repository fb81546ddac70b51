"""What a function is: primitives, tracing and derivatives."""

# Importing these teaches traced values NumPy's functions.
from fitling.graph import numpy_math, numpy_shapes, numpy_sums  # noqa: F401
