"""Reads a file as a saved model needs it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gbgpu.cli.files.names import shown
from gbgpu.cli.files.opening import blaming, open_data
from gbgpu.cli.files.records import Batch, Data, Request
from gbgpu.cli.messages import counted, reading_bar, say
from gbgpu.cli.options import Layout
from gbgpu.cli.starting import starting_backend
from gbgpu.estimators.base import GBEstimator
from gbgpu.records.schema import Schema


@contextmanager
def batches_for(
    estimator: GBEstimator, path: Path, layout: Layout, request: Request
) -> Iterator[Iterator[Batch]]:
    model = estimator._fitted_model()
    if model.needs_offset and not request.outcomes.get("offset", True):
        raise ValueError("This model was fitted with an offset: give its column to --offset.")
    request = replace(request, schema=model.schema, classes=model.classes)
    with starting_backend(estimator.backend, estimator.n_jobs), blaming(path):
        data = open_data(path, layout, request)
    with blaming(path):
        yield _noting_unknown(data, model.schema)


def _noting_unknown(data: Data, schema: Schema) -> Iterator[Batch]:
    """A category that is spelt in a new way would otherwise change predictions unnoticed."""
    categories = {
        column: schema.feature(column).categories for column in schema.categorical_columns()
    }
    known = {
        i: pa.array(each) for i, each in categories.items() if each and isinstance(each[0], str)
    }
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for batch in reading_bar(data, "Reading", data.n_rows):
        for column, words in known.items() if isinstance(batch.X, pa.Table) else ():
            values, name = batch.X.column(column).drop_null(), batch.X.column_names[column]
            if len(unknown := values.filter(pc.invert(pc.is_in(values, words)))):
                counts[name] += len(unknown)
                examples.setdefault(name, unknown[0].as_py())
        yield batch
    for name, n_rows in counts.items():
        say(
            f"Column {shown(name)} has {counted(n_rows, 'value')} that the model does not know "
            f"and takes as missing, such as {shown(examples[name])}."
        )


def output_names(estimator: GBEstimator) -> list[str]:
    """Of each raw score: a class, a quantile's level, or a target's position."""
    model = estimator._fitted_model()
    n_outputs, levels = len(model.init_score), model.params.get("quantile")
    if model.classes is not None:
        return [class_name(each) for each in model.classes.tolist()][-n_outputs:]
    return list(map(str, levels if isinstance(levels, list) else range(n_outputs)))


def class_name(label: object) -> str:
    return pa.scalar(label).cast(pa.string()).as_py()
