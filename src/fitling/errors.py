"""The one kind of error that Fitling raises on purpose."""

import difflib
import importlib
import numbers
from collections.abc import Iterable


class FitlingError(ValueError):
    """Fitling refuses an input. The text names the cause and the cure.

    Examples
    --------
    >>> try:
    ...     fl.fit("a * x", [1, 2, 3], [1, 2])
    ... except fl.FitlingError as error:
    ...     print(str(error)[:46])
    The lengths differ: x has 3 rows, but y has 2.
    """


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the nearest real one, or lists them."""
    names = list(known)
    by_lower_case = {known_name.lower(): known_name for known_name in names}
    if nearest := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from {', '.join(map(repr, names[:20]))}{', ...' if names[20:] else ''}."


def check_count(what: str, value: object, least: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise FitlingError(f"{what} must be a whole number from {least} up, not {value!r}.")


def require(package: str, purpose: str, extra: str) -> None:
    """Refuses to go on without an optional package, and says how to get it."""
    try:
        importlib.import_module(package)
    except ImportError as error:
        raise FitlingError(
            f"{purpose} needs the package {package}. In Fitling's folder, run: "
            f'pip install ".[{extra}]" (or anywhere: pip install {package})'
        ) from error
