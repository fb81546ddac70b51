"""What a function is: primitives, tracing and derivatives."""

# Importing these teaches traced values NumPy's functions, and nodes how to pickle.
from fitling.graph import numpy_math, numpy_shapes, numpy_sums, serial  # noqa: F401
