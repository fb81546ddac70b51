"""An integer hash in plain NumPy, from which shuffles and masks draw their randomness."""

from typing import Any


def mixed(value: Any) -> Any:
    """Spreads every bit of an int32 into the high bits of the result."""
    value = value * 0x2C1B3C6D
    return (value ^ ((value >> 15) & 0x1FFFF)) * 0x297A2D39
