"""A table's cells as features, outcomes and IDs, each with its type."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gbgpu.cli.files.cells import DelimitedCells, ParquetCells, full_batches
from gbgpu.cli.files.header import numbered
from gbgpu.cli.files.names import listing, shown
from gbgpu.cli.files.plain import NumberTypes
from gbgpu.cli.files.records import Batch, Request, join_outcomes
from gbgpu.cli.files.spellings import SPELLINGS, without_markers
from gbgpu.cli.files.survey import ANY, CODES, TEXT, Survey
from gbgpu.cli.messages import counted, reading_bar, say
from gbgpu.cli.options import Layout
from gbgpu.records.schema import CATEGORY, NUMBER, OFFSET, Feature, Schema

KEPT_BYTES = 2**28  # of what checking has read, for the first pass; else that reads it again

_Expected = tuple[str, tuple]  # a kind of column, and the words that a model knows in it


class TableData:
    def __init__(
        self, cells: DelimitedCells | ParquetCells, layout: Layout, request: Request
    ) -> None:
        self._cells, self._request, names = cells, request, cells.names
        self._na = layout.na or ()
        if cells.n_titles:
            say(f"Skipped {counted(cells.n_titles, 'row')} above the header.")
        self._outcomes = {
            role: names.places(each) for role, each in request.outcomes.items() if each
        }
        self._ids = names.places(request.ids)
        used = [place for places in self._outcomes.values() for place in places]
        others = {*used, *self._ids, *names.places(request.ignored)}
        free = [place for place, name in enumerate(names.all) if name and place not in others]
        self._features = self._match(request.schema, free) if request.schema else self._choose(free)
        if leaked := set(self._features.values()) & set(self._outcomes.get("y", ())):
            raise ValueError(f"The target {shown(names.all[min(leaked)])} is also a feature.")

        expected = self._expected_outcomes() | self._expected_features()
        self._as_text = {place for place, (kind, known) in expected.items() if known}
        self._surveys = {}
        for place, (kind, known) in expected.items():
            is_kept = cells.is_typed and kind not in SPELLINGS  # text, because the file says so
            if cells.types[place] == pa.string() and (layout.na or not is_kept):
                kind = TEXT if is_kept else kind
                self._surveys[place] = Survey(names.all[place], kind, layout, known)
        self._kept: list[pa.RecordBatch] | None = []
        self.n_rows = self._survey()
        self.n_cells = self.n_rows * len(self._features)

    def _choose(self, free: list[int]) -> dict[str, int]:
        names = self._cells.names
        if unnamed := [place for place, name in enumerate(names.all) if not name]:
            say(f"Left out the columns that have no name: {listing(unnamed)}.")
        if not free:
            raise ValueError("No column is left to be a feature.")
        return {names.all[place]: names.place(names.all[place]) for place in free}

    def _match(self, schema: Schema, free: list[int]) -> dict[str, int]:
        names = self._cells.names
        found = {name: names.find(name) for name in schema.names or ()}
        absent = [name for name, place in found.items() if place is None]
        has_header = names.all != numbered(len(names.all))
        places = {name: place for name, place in found.items() if place is not None}
        if found and not absent and (has_header or not self._have_moved(places, free)):
            return places
        if found and has_header:
            raise ValueError(
                f"The model needs {listing(absent)}, but the columns are {listing(names.all)}."
            )
        if len(free) != schema.n_features:
            raise ValueError(
                f"Columns without names are taken in order, and the model has {schema.n_features} "
                f"where the file has {len(free)}. Give any others to --ignore."
            )
        return dict(zip(schema.names or numbered(len(free)), free, strict=True))

    def _have_moved(self, places: dict[str, int], free: list[int]) -> bool:
        """Whether the flags show that a file with no header is laid out unlike training's."""
        taken = set(places.values())
        if taken & set(self._cells.names.places(self._request.ignored)):
            return True
        if (shared := taken & set(self._ids)) and len(free) == len(places):
            raise ValueError(
                f"Column {min(shared)} is given to --id, but was a feature in training. Give "
                "--ignore every column that is not a feature here."
            )
        return False

    def _expected_features(self) -> dict[int, _Expected]:
        places, schema = self._features.values(), self._request.schema
        if schema is not None:
            return {place: _expect(schema.feature(i)) for i, place in enumerate(places)}
        categorical = self._cells.names.places(self._request.categorical)
        return {place: (CODES if place in categorical else ANY, ()) for place in places}

    def _expected_outcomes(self) -> dict[int, _Expected]:
        classes = self._request.classes
        target: _Expected = ({None: ANY, True: CODES, False: NUMBER}[self._request.has_classes], ())
        if self._request.schema is not None:
            target = _expect(Feature() if classes is None else Feature(CATEGORY, tuple(classes)))
        kinds = {"groups": (TEXT, ()), "qid": (TEXT, ()), "y": target}
        return {
            place: kinds.get(role, (NUMBER, ()))
            for role in sorted(self._outcomes, key=lambda role: role not in ("groups", "qid"))
            for place in self._outcomes[role]
        }

    def _survey(self) -> int:
        n_rows, n_bytes, surveys = 0, 0, self._surveys
        spellings: set[tuple[int, str | None]] = set()  # by which kept columns were read
        numbers: dict[int, pa.DataType] = {}
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            for cells in reading_bar(self._cells.batches(numbers), "Checking"):
                columns = cells.columns
                texts = [columns[place] for place in surveys]
                found = pool.map(Survey.see, surveys.values(), texts, repeat(n_rows + 1))
                for place, values in zip(surveys, found, strict=True):
                    if values is not None and place not in self._ids:
                        columns[place] = values
                        spellings.add((place, surveys[place].spelling))
                numbers.clear()
                numbers |= self._number_types()
                n_rows += len(cells)
                n_bytes += sum(each.nbytes for each in columns)
                if self._kept is not None and n_bytes <= KEPT_BYTES:
                    self._kept.append(pa.record_batch(columns, cells.schema.names))
                else:
                    self._kept = None
        if doubtful := {place: each for place, each in surveys.items() if each.is_doubtful}:
            for cells in reading_bar(full_batches(self._cells, list(doubtful)), "Checking", n_rows):
                for survey, text in zip(doubtful.values(), cells.columns, strict=True):
                    survey.see_again(text.combine_chunks())
        marks = set().union(*(survey.decimal_marks for survey in self._surveys.values()))
        for survey in self._surveys.values():
            survey.settle(marks, self._cells.usual_mark)
        if any(surveys[place].spelling != spelling for place, spelling in spellings):
            self._kept = None
        return n_rows

    def _number_types(self) -> NumberTypes:
        found = {place: survey.number_type for place, survey in self._surveys.items()}
        return {place: kind for place, kind in found.items() if kind and place not in self._ids}

    def _read(self, cells: pa.RecordBatch, place: int) -> pa.Array:
        values = cells.column(place)
        if place in self._surveys:
            return without_markers(self._surveys[place].read(values), self._na)
        values = without_markers(values, self._na)
        return values.cast(pa.string()) if place in self._as_text else values

    def _read_outcomes(self, cells: pa.RecordBatch, n_before: int) -> dict[str, np.ndarray]:
        def column(place: int) -> np.ndarray:
            values = self._read(cells, place)
            if (index := pc.index(values.is_null(nan_is_null=True), True).as_py()) >= 0:
                raise ValueError(
                    f"Column {shown(self._cells.names.all[place])} needs a value in every row, "
                    f"but row {n_before + index + 1:,} has none."
                )
            if pa.types.is_decimal(values.type):
                values = values.cast(pa.string()).cast(pa.float64())
            return values.to_numpy(zero_copy_only=False)

        found = {role: list(map(column, places)) for role, places in self._outcomes.items()}
        return {role: np.column_stack(v) if len(v) > 1 else v[0] for role, v in found.items()}

    def _parts(
        self, kept: list[pa.RecordBatch] | None
    ) -> Iterator[tuple[pa.RecordBatch, dict[str, np.ndarray]]]:
        n_rows = 0
        for cells in kept or self._cells.batches(self._number_types()):
            yield cells, self._read_outcomes(cells, n_rows)
            n_rows += len(cells)

    def _batch(self, cells: pa.RecordBatch, outcomes: dict[str, np.ndarray]) -> Batch:
        X = pa.table({name: self._read(cells, place) for name, place in self._features.items()})
        ids = {self._cells.names.all[place]: cells.column(place) for place in self._ids}
        return Batch(X, outcomes, ids)

    def _no_cells(self) -> pa.RecordBatch:
        arrays = [pa.array([], kind) for kind in self._cells.types]
        return pa.record_batch(arrays, numbered(len(arrays)))

    def __iter__(self) -> Iterator[Batch]:
        """A table with no rows gives one empty batch."""
        if not self.n_rows:
            yield self._batch(self._no_cells(), self._read_outcomes(self._no_cells(), 0))
        kept, self._kept = self._kept, None  # a caller that needs them again keeps its own
        for cells, outcomes in self._parts(kept):
            yield self._batch(cells, outcomes)

    def outcomes(self) -> dict[str, np.ndarray]:
        return join_outcomes([outcomes for _, outcomes in self._parts(self._kept)])

    def feature(self, column: str) -> str:
        name = self._cells.names.all[self._cells.names.place(column)]
        if name not in self._features:
            raise ValueError(f"Column {shown(name)} is not a feature, so no parameter can name it.")
        return name

    @property
    def description(self) -> str:
        fields = self._batch(self._no_cells(), {}).X.schema
        found = {
            "categories": [each.name for each in fields if each.type == pa.string()],
            "times": [each.name for each in fields if pa.types.is_temporal(each.type)],
        }
        parts = "; ".join(f"{kind}: {listing(names)}" for kind, names in found.items() if names)
        return f"{counted(len(fields), 'feature')} ({parts or 'all numbers'})"


def _expect(feature: Feature) -> _Expected:
    if feature.kind == CATEGORY and feature.categories:
        is_text = isinstance(feature.categories[0], str)
        return (TEXT, feature.categories) if is_text else (NUMBER, ())
    kind = NUMBER if feature.kind == OFFSET else feature.kind
    return kind if kind in SPELLINGS else TEXT, ()
