"""Decides how a column of text is read, from all its values and not from a sample."""

import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gbgpu.cli.files.names import shown
from gbgpu.cli.files.spellings import (
    BOOLEAN,
    COMMA,
    DATE_ORDERS,
    INTEGER,
    LOOKS_TYPED,
    MISSING_WORDS,
    POINT,
    SPELLINGS,
    map_distinct,
)
from gbgpu.cli.options import Layout
from gbgpu.records.schema import DATETIME, INSTANT, NUMBER, TIME

# What a column may be expected to hold, beside the kinds in SPELLINGS.
TEXT = "text"
ANY = "any"  # text only if it does not look like numbers or dates
CODES = "codes"  # numbers if nothing is lost by that, else text

_NEEDS = {
    NUMBER: "numbers",
    DATETIME: "dates or times with no time zone, such as 2024-01-31",
    INSTANT: "times with a time zone, such as 2024-01-31T12:00:00Z",
    TIME: "times of day",
}
_CHANGED_BY_READING = r"^0\d|^\d{19}"  # zeros in front, or more digits than an int64 has
_MANY_NUMBERS = 10


@dataclass(frozen=True)
class Cell:
    row: int  # from 1, below the header
    text: str

    def __str__(self) -> str:
        return f"row {self.row:,} has {shown(self.text)}"


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _without(text: pa.Array, words: pa.Array) -> pa.Array:
    is_word = pc.is_in(text, words)
    return pc.if_else(is_word, None, text) if is_word.true_count else text


def _attempt(spelling: Callable, text: pa.Array) -> pa.Array | None:
    try:
        return spelling(text)
    except (ValueError, OverflowError):
        return None


def _counts_of_typed(text: pa.Array) -> tuple[pa.Array, int]:
    """How often each value that looks like a number or date occurs, and how many others differ."""
    distinct, counts = text.value_counts().flatten()
    typed = counts.filter(pc.match_substring_regex(distinct, LOOKS_TYPED))
    return typed, len(distinct) - len(typed)


class Survey:
    """Give every batch to `see`, and to `see_again` if `is_doubtful`. Then `settle` and `read`."""

    def __init__(self, name: str, expected: str, layout: Layout, known: Collection = ()) -> None:
        """`known` are the words of a model, to which those of the file are matched."""
        self._name, self._expected = name, expected
        self._missing = pa.array(["", *(word.strip() for word in layout.na or ())])
        self._not_typed = pa.concat_arrays([self._missing, pa.array(MISSING_WORDS)])
        self._known = {tidy(word): word for word in known} | {word: word for word in known}
        kinds = {ANY: SPELLINGS, CODES: [NUMBER], TEXT: []}.get(expected, [expected])
        ruled_out = {POINT, COMMA} - {layout.decimal} if layout.decimal else set()
        ruled_out |= set(DATE_ORDERS) - {layout.date_order} if layout.date_order else set()
        self._fitting = {
            name: spelling
            for kind in kinds
            for name, spelling in SPELLINGS[kind].items()
            if name not in ruled_out
        }
        self._misfit = Cell(0, "")  # the one that ended the spelling which fitted longest
        self._disputed: Cell | None = None  # the first that two spellings read differently
        self._n_values = self._n_typed = 0
        self._has_many_numbers = False

    @property
    def spelling(self) -> str | None:
        """The preferred one of those that fit so far."""
        return next(iter(self._fitting), None)

    @property
    def number_type(self) -> pa.DataType | None:
        """A type that the parser may give a batch, since its text would show nothing more."""
        fitting = self._fitting.keys()
        if self._expected == CODES or len(self._missing) > 1 or fitting - SPELLINGS[NUMBER].keys():
            return None
        return pa.int64() if INTEGER in fitting else pa.float64() if fitting == {POINT} else None

    def see(self, text: pa.Array, first_row: int) -> pa.Array | None:
        """Returns what `read` would by the present `spelling`, if that has been worked out."""
        if self._expected == TEXT:
            return None
        if text.type != pa.string():
            return self._see_numbers(text)
        whole = self._values_in(text)
        if not len(text := whole.drop_null()):
            return None

        def cell(index: int) -> Cell:
            row = pc.indices_nonzero(whole.is_valid())[index].as_py()
            return Cell(first_row + row, text[index].as_py())

        if (
            self._expected == CODES
            and pc.match_substring_regex(text, _CHANGED_BY_READING).true_count
        ):
            self._fitting = {}
        found = self._try_spellings(text, cell)
        for rivals in ((POINT, COMMA), DATE_ORDERS):
            first, *others = [found[name] for name in rivals if name in found] or [None]
            for other in others:
                if (index := pc.index(pc.not_equal(first, other), True).as_py()) >= 0:
                    self._disputed = self._disputed or cell(index)
        self._n_values += len(text)
        if self._fitting.keys() - {BOOLEAN}:
            self._n_typed += len(text)
        elif self._expected == ANY:
            self._n_typed += pc.sum(_counts_of_typed(text)[0], min_count=0).as_py()
        if self.spelling is None:
            return None
        values = found[self.spelling]
        return (
            pc.replace_with_mask(pa.nulls(len(whole), values.type), whole.is_valid(), values)
            if whole.null_count
            else values
        )

    @property
    def is_doubtful(self) -> bool:
        """Whether it is mostly words, which may yet be a few markers among many numbers."""
        is_text = self._expected == ANY and not self._fitting
        return is_text and _MANY_NUMBERS <= self._n_typed < self._n_values / 2

    def see_again(self, text: pa.Array) -> None:
        """Takes long runs of rows, since a parser's block may hold only one sort of value."""
        typed, n_words = _counts_of_typed(self._values_in(text).drop_null())
        self._has_many_numbers |= len(typed) >= _MANY_NUMBERS * max(1, n_words)

    def _see_numbers(self, values: pa.Array) -> pa.Array:
        """They have the `number_type`."""
        n_values = len(values) - values.null_count
        self._n_values, self._n_typed = self._n_values + n_values, self._n_typed + n_values
        if BOOLEAN in self._fitting and {*pc.min_max(values).as_py().values()} - {0, 1, None}:
            del self._fitting[BOOLEAN]
        return values

    def _values_in(self, text: pa.Array) -> pa.Array:
        return _without(pc.utf8_trim_whitespace(text), self._not_typed)

    def _try_spellings(self, text: pa.Array, cell: Callable[[int], Cell]) -> dict[str, pa.Array]:
        found = {}
        for name, spelling in list(self._fitting.items()):

            def fails_by(index: int, spelling: Callable = spelling) -> bool:
                return _attempt(spelling, text[: index + 1]) is None

            if fails_by(0):  # as most do, which saves reading the rest
                index = 0
            elif (values := _attempt(spelling, text)) is None:
                index = bisect_left(range(len(text)), True, key=fails_by)
            else:
                found[name] = values
                continue
            del self._fitting[name]
            self._misfit = max(self._misfit, cell(index), key=lambda each: each.row)
        return found

    @property
    def decimal_marks(self) -> set[str]:
        """The mark that this column proves the file to have, if any."""
        marks = self._fitting.keys() & {POINT, COMMA}
        return marks if len(marks) == 1 and self._n_values else set()

    def settle(self, marks: set[str], usual_mark: str | None) -> None:
        """`marks` are those that the file's columns prove, and `usual_mark` its format's."""
        about = f"Column {shown(self._name)}"
        if self._disputed and {POINT, COMMA} <= self._fitting.keys():
            if not marks and usual_mark and usual_mark in self._disputed.text:
                marks = {usual_mark}
            if len(marks) != 1:
                raise ValueError(
                    f"{about} is ambiguous: {self._disputed}, where the mark may be decimal or "
                    "between thousands. Give --decimal . or --decimal , to say which is decimal."
                )
            self._fitting = {mark: self._fitting[mark] for mark in marks}
        elif self._disputed and len(orders := [o for o in DATE_ORDERS if o in self._fitting]) > 1:
            raise ValueError(
                f"{about} has ambiguous dates: {self._disputed}. Give --date-order "
                f"{' or '.join(orders)}."
            )
        if self._fitting or self._expected in (TEXT, CODES):
            return
        fix = "Correct it, or give --na with that text if it means missing"
        if self._expected != ANY:
            needs = _NEEDS[self._expected]
            raise ValueError(f"{about} must hold {needs}, but {self._misfit}. {fix}.")
        if self._has_many_numbers or 2 * self._n_typed >= self._n_values:
            raise ValueError(
                f"{about} looks like numbers or dates, but {self._misfit}. {fix}. If the column "
                "holds categories, give it to --categorical-features, or if classes, give --task."
            )

    def read(self, text: pa.Array) -> pa.Array:
        if text.type != pa.string():  # `see` or the parser has read it
            return text
        if self.spelling is not None:
            return self._fitting[self.spelling](self._values_in(text))
        missing = set(self._missing.to_pylist())

        def word(given: str) -> str | None:
            tidied = tidy(given)
            if tidied in missing:
                return None
            return self._known.get(given, self._known.get(tidied, tidied))

        return map_distinct(text, word, pa.string())
