"""What a function is: primitives, tracing and derivatives."""

# Importing these teaches traced values NumPy's functions, and nodes how to pickle.
from fitling.graph import (  # noqa: F401
    assignment,
    complex_math,
    numpy_linalg,
    numpy_math,
    numpy_shapes,
    numpy_signals,
    numpy_sums,
    serial,
)
