"""What the text of one cell can spell: a gap, a number, a date, a time or a unit."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fitling.pickling import Immutable

ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!")
GAPS = {"", "na", "n/a", "#na", "<na>", "n.a.", "nan", "nat", "null", "?", *map(str.lower, ERRORS)}
GAPS_AMONG_VALUES = GAPS | {"none", "-", "--", "–", "—", ".", "..", "missing", "\\n"}
"""Among categories, "None" may well be one."""

_GROUPING = {".": " '’\u00a0\u202f\u2009,", ",": " '’\u00a0\u202f\u2009."}
_CLEANED = {
    mark: str.maketrans(f"{mark}dD", ".ee", grouping) for mark, grouping in _GROUPING.items()
}
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(((\d+|[1-9]\d{{0,2}}([{grouping}]\d{{2,3}})*[{grouping}]\d{{3}})([{mark}]\d*)?"
        rf"|[{mark}]\d+)(e[+-]?\d+|d[+-]\d\d)?|inf|infinity)",
        re.I | re.A,
    )
    for mark, grouping in _GROUPING.items()
}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_OFFSET = r"z|utc|([+-])(\d\d):?(\d\d)?"
_CLOCK = rf"(?:(?:,? |t)\s*\d\d?:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[ap]m)?\s*(?:{_OFFSET})?)?"
ZONED = re.compile(rf"(.*\d:\d\d(?:\.\d+)?\s*(?:[ap]m)?)\s*(?:{_OFFSET})", re.I)
YEAR_LAST = re.compile(rf"(\d\d?)([/.-])(\d\d?)\2(\d{{4}}|\d\d)({_CLOCK})", re.I)
SHORT_YEAR = re.compile(rf"(\d\d?[ /.-](?:\d\d?|{_MONTH})[ /.-])(\d\d)({_CLOCK})", re.I)
_OTHER_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{4}}([/.-])\d\d?\1\d\d?|[12]\d{{3}}[/-]\d\d?|\d\d?/[12]\d{{3}}"
    rf"|[12]\d{{3}}-?q[1-4]|(?:\d\d?(?:st|nd|rd|th|\.)?[ /-]?)?{_MONTH}[ /-]?\d{{4}}"
    rf"|\d\d?[ /-]{_MONTH}[ /-]\d\d|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
    rf"|\d{{4}}[ /-]{_MONTH}[ /-]\d\d?){_CLOCK}",
    re.I,
)
_TIME = re.compile(
    r"(?:(-?\d+) days?,? ?\+?)?(?:(-?)(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)?)?", re.I
)
_ISO_DURATION = re.compile(r"P(?:(\d+)D)?T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")
_UNIT = (
    r"[fpnuµμmcdkMG]?(?:[smgVAWJKNLlMSTFHCΩÅ]|Hz|Pa|mol|eV|[Oo]hm|bar|rad|Wh|Ah|Da)|[%‰°$€£h]|dBm?"
    r"|(?i:[°º] ?[cf]|deg(?:rees?)? ?[cf]?|(?:milli|micro|nano|kilo|centi)?(?:second|sec|volt|amp"
    r"|met(?:er|re)|gram|watt|lit(?:er|re))s?|(?:min|minute|hr|hour|day|week|month|year|count|unit"
    r"|lb)s?|cps|ppm|ppb|rpm|psi|atm|torr|ft|in|a\.? ?u\.?|arb.*|percent|celsius|kelvin|usd|eur)"
)
_UNITS = re.compile(rf"[\[(].*[\])]|(?:1/)?(?:(?:{_UNIT})(?:\^?-?\d|[²³]|⁻¹)?(?:[ /*·]+|$))+")


@dataclass(frozen=True)
class Style(Immutable):
    """What is known of how a table's cells are written, apart from the cells themselves."""

    decimal: str | None = None
    day_first: bool | None = None
    """These two are the user's word."""
    shown_decimal: str | None = None
    points_may_group: bool = False
    """Whether 1.234 could be a thousand and more, as it could in a file with semicolons."""
    categories: Sequence[str] = ()
    units: dict[str, str] = field(default_factory=dict)


def number_in(text: str, mark: str) -> float | None:
    """The number that the text spells, with this decimal mark. 12% is 0.12, and (5) is -5."""
    factor = 1.0
    if not _NUMBERS[mark].fullmatch(text):
        text = re.sub(r"\s*[$€£¥₹]\s*", "", text.replace("−", "-"))
        if text.startswith("(") and text.endswith(")"):
            text, factor = text[1:-1], -1.0
        if text.endswith("%"):
            text, factor = text[:-1].rstrip(), factor * 100
        if not _NUMBERS[mark].fullmatch(text):
            return None
    return float(text.translate(_CLEANED[mark])) / factor


def seconds_in(text: str) -> float | None:
    """Those of a duration, or since midnight. 45:30 has none: it may be hours or minutes."""
    if match := _ISO_DURATION.fullmatch(text):
        return sum(map(operator.mul, map(float, match.groups("0")), (86_400, 3600, 60, 1)))
    if not text or not (match := _TIME.fullmatch(text)):
        return None
    days, sign, hours, minutes, seconds, half = match.groups("")
    if not seconds and int(hours or 0) > 24:
        return None
    whole = int(hours) % 12 + 12 * (half.lower() == "pm") if half else int(hours or 0)
    clock = 3600 * whole + 60 * int(minutes or 0) + float(seconds.replace(",", ".") or 0)
    return 86_400 * int(days or 0) + (-clock if sign else clock)


def is_number(text: str) -> bool:
    return number_in(text, ".") is not None or number_in(text, ",") is not None


def is_date(text: str) -> bool:
    return bool(_OTHER_DATE.fullmatch(text) or YEAR_LAST.fullmatch(text))


@functools.lru_cache(2**14)
def is_value(text: str) -> bool:
    return is_number(text) or is_date(text) or seconds_in(text) is not None


def is_word(text: str) -> bool:
    return text.lower() not in GAPS_AMONG_VALUES and not is_value(text)


def is_unit(text: str) -> bool:
    return len(text) < 40 and bool(_UNITS.fullmatch(text))


def decimal_mark_shown_by(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some cells can be read with only one, and those all agree."""
    readable = {tuple(mark for mark in ".," if number_in(c, mark) is not None) for c in cells}
    shown = [marks[0] for marks in readable if len(marks) == 1]
    return shown[0] if len(shown) == 1 else None
