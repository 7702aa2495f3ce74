"""The ways in which text spells numbers and times.

A spelling turns an array of text into typed values, and raises ValueError unless all of it fits.
"""

import datetime
import re
from collections.abc import Callable, Iterable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from gbgpu.records.schema import DATETIME, INSTANT, NUMBER, TIME

INTEGER, POINT, COMMA, BOOLEAN = "integer", ".", ",", "boolean"
DATE_ORDERS = ("dmy", "mdy", "ymd")
# Missing among numbers and times. Among words they are words: NA is also a country.
MISSING_WORDS = (
    *("NA", "na", "N/A", "n/a", "#N/A", "<NA>"),
    *("NaN", "nan", "NaT", "NULL", "null", "None", r"\N"),
)

# What a person would take for a number or a date, whether or not a spelling reads it.
LOOKS_TYPED = (
    r"^[-+\x{2212}(]?(\p{Sc} ?)?-?[.,]?\p{Nd}[\p{Nd}.,'\p{Zs}]*"
    r"([eE][-+]?\d+|[-)%\p{Sc}]|\p{Zs}[\p{L}°/]{1,4}|[.,]\d+\p{L}{1,3})?$"
    r"|^\d{1,4}[-/. ](\d{1,2}|\p{L}{3,9}\.?)[-/. ]\d{2,4}([T ,].*)?$"
    r"|^\p{L}{3,9}\.? \d{1,2},? \d{4}"
)

_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name[:n]: i for i, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, len(name))}
_CLOCK = r"(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d{1,6}))?)?\s?([ap]m)?"
_DATE = re.compile(rf"(\w+)[-/. ] ?(\w+?)[-/., ] ?(\d+)(?:(?:t|,? ){_CLOCK})?")
_MARKER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")  # float64 holds the whole part exactly
_CENTURY_PIVOT = 69  # as in POSIX: 68 is 2068, and 69 is 1969


def _numbers(text: pa.Array, mark: str) -> pa.Array:
    if mark == POINT or not pc.any(pc.match_substring(text, POINT)).as_py():
        try:
            plain = text if mark == POINT else pc.replace_substring(text, COMMA, POINT)
            return plain.cast(pa.float64())
        except pa.ArrowInvalid:
            pass  # it may yet have marks between thousands
    between = rf"[{COMMA if mark == POINT else POINT}'\x{{2019}}\p{{Zs}}]"
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    whole = rf"(\d*|[1-9]\d{{0,2}}({between}\d{{3}})+)"
    number = rf"(?i)^[-+]?({whole}([{mark}]\d*)?(e[-+]?\d+)?|inf|infinity)$"
    if not pc.all(pc.match_substring_regex(text, number), min_count=0).as_py():
        raise ValueError("not a number")
    digits = pc.replace_substring_regex(text, between, "")
    return pc.replace_substring(digits, mark, POINT).cast(pa.float64())


def _integers(text: pa.Array) -> pa.Array:
    if any(pc.starts_with(text, start).true_count for start in ("0x", "0X")):
        raise ValueError("Arrow would read hexadecimal")
    return text.cast(pa.int64())


def without_markers(values: pa.Array, words: Iterable[str]) -> pa.Array:
    """Numbers that the words spell become null, however the file writes or stores them."""
    markers = [float(word) for word in words if _MARKER.fullmatch(word.strip())]
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    if not markers or not any(is_kind(values.type) for is_kind in kinds):
        return values
    kind = pa.float32() if values.type == pa.float32() else pa.float64()
    numbers = values.cast(pa.string()) if pa.types.is_decimal(values.type) else values
    is_marker = pc.is_in(numbers.cast(kind, safe=False), pa.array(markers, kind))
    return pc.if_else(is_marker, None, values)


def _clock(hour: str | None, minute: str, second: str, fraction: str, half: str) -> datetime.time:
    if hour is None:
        return datetime.time()
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    return datetime.time(hours, int(minute), int(second or 0), int((fraction or "").ljust(6, "0")))


def _time_of_day(text: str) -> datetime.time:
    if not (match := re.fullmatch(_CLOCK, text.lower())):
        raise ValueError("not a time")
    return _clock(*match.groups())


def _date(text: str, order: str) -> datetime.datetime:
    """`order` counts only where the text itself does not settle it."""
    if not (match := _DATE.fullmatch(text.lower())):
        raise ValueError("not a date")
    parts = match.groups()[:3]
    if parts[0] in _MONTH:
        order = "mdy"
    elif len(parts[0]) == 4:
        order = "ymd"
    elif parts[1] in _MONTH:
        order = "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if len(year) not in (2, 4) or len(day) > 2 or len(month) > 9:
        raise ValueError("not a date")
    century = 0 if len(year) == 4 else 2000 if int(year) < _CENTURY_PIVOT else 1900
    date = datetime.date(century + int(year), _MONTH.get(month) or int(month[:3]), int(day))
    return datetime.datetime.combine(date, _clock(*match.groups()[3:]))


def map_distinct(text: pa.Array, function: Callable, kind: pa.DataType) -> pa.Array:
    coded = text.dictionary_encode()
    return pa.array(map(function, coded.dictionary.to_pylist()), kind).take(coded.indices)


def _dates(text: pa.Array, order: str) -> pa.Array:
    try:
        return text.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:  # not ISO 8601
        return map_distinct(text, partial(_date, order=order), pa.timestamp("us"))


def _instants(text: pa.Array, unit: str) -> pa.Array:
    return pc.replace_substring(text, " UTC", "Z").cast(pa.timestamp(unit, "UTC"))


# For each kind of feature, in order of preference.
SPELLINGS: dict[str, dict[str, Callable[[pa.Array], pa.Array]]] = {
    NUMBER: {
        INTEGER: _integers,
        POINT: partial(_numbers, mark=POINT),
        COMMA: partial(_numbers, mark=COMMA),
        BOOLEAN: lambda text: text.cast(pa.bool_()),
    },
    DATETIME: {order: partial(_dates, order=order) for order in DATE_ORDERS}
    | {"nanoseconds": lambda text: text.cast(pa.timestamp("ns"))},
    INSTANT: {f"zoned {unit}": partial(_instants, unit=unit) for unit in ("us", "ns")},
    TIME: {"clock": lambda text: map_distinct(text, _time_of_day, pa.time64("us"))},
}
