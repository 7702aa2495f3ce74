"""The work of `gbgpu train`."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone

from gbgpu.cli.estimator_flags import Flags, read_flag, read_flags, with_features
from gbgpu.cli.files.names import folded, listing, shown
from gbgpu.cli.files.opening import blaming, open_data
from gbgpu.cli.files.records import Batch, Data, Request, join_batches, join_outcomes
from gbgpu.cli.holding_out import Split, Testing, split_rows
from gbgpu.cli.messages import counted, reading_bar, say
from gbgpu.cli.options import Layout
from gbgpu.cli.output import require_writable
from gbgpu.cli.scoring import Score, report, score, without_features
from gbgpu.cli.starting import starting_backend
from gbgpu.cli.tasks import CLASSIFICATION, ESTIMATORS, RANKING, task_of_flags, task_of_outcomes
from gbgpu.data.dataset import Dataset
from gbgpu.data.examples import read_examples
from gbgpu.data.training_data import read_training_data
from gbgpu.estimators.loading import load
from gbgpu.params import as_list, model_params
from gbgpu.records.model import CLASSIFIER
from gbgpu.records.schema import EMPTY, Schema
from gbgpu.training.metrics import choose_measures
from gbgpu.training.objective import find_task, make_objective

MAX_CELLS_IN_MEMORY = 2**25  # a larger file is read again for each pass
_BINNING = ("max_bin", "categorical_features", "offset_column", "random_state", "backend", "n_jobs")


@dataclass(frozen=True)
class Job:
    data: Path
    model: Path
    layout: Layout
    request: Request
    task: str | None
    flags: Flags
    testing: Testing
    eval_set: Path | None


class _Rows:
    """A file's rows, or those that have a flag set."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self._kept = list(data) if data.n_cells <= MAX_CELLS_IN_MEMORY else None

    @cached_property
    def outcomes(self) -> dict[str, np.ndarray]:
        if self._kept is None:
            return self.data.outcomes()
        return join_outcomes([batch.outcomes for batch in self._kept])

    def batches(self, chosen: np.ndarray | None) -> Iterator[Batch]:
        end = 0
        for batch in self._kept or reading_bar(self.data, "Reading", self.data.n_rows):
            first, end = end, end + len(batch)
            if chosen is None:
                yield batch
            elif chosen[first:end].any():
                yield batch.take(np.flatnonzero(chosen[first:end]))

    def sample(self) -> Batch:
        """The first batch, and a row with a value for each column that has none in it."""
        batches = self.batches(None)
        parts = [next(batches)]
        columns = getattr(parts[0].X, "columns", ())  # a matrix holds only numbers
        empty = {place for place, each in enumerate(columns) if each.null_count == len(each)}
        while empty and (batch := next(batches, None)) is not None:
            found = {place: batch.X.column(place).is_valid().index(True).as_py() for place in empty}
            parts.append(batch.take(np.array([row for row in found.values() if row >= 0], int)))
            empty = {place for place, row in found.items() if row < 0}
        return join_batches(parts)

    def fit(self, estimator: Any, chosen: np.ndarray | None, eval_set: list | None) -> Any:
        if self._kept is not None:
            whole = join_batches(list(self.batches(chosen)))
            return estimator.fit(whole.X, **whole.outcomes, eval_set=eval_set)
        dataset = Dataset.from_batches(
            lambda: ({"X": batch.X, **batch.outcomes} for batch in self.batches(chosen)),
            **_binning(estimator),
        )
        return estimator.fit(dataset, eval_set=eval_set)


def run(job: Job, as_json: bool) -> None:
    testing = job.testing
    require_writable(job.model, (job.data, testing.file, job.eval_set))
    previous = load(job.model) if read_flag(job.flags, "warm_start") else None
    if testing.file and any(_same(testing.file, each) for each in (job.data, job.eval_set)):
        raise ValueError("--test must be a file that has no part in training.")
    if _same(job.data, job.eval_set):
        raise ValueError("--eval-set must not be DATA, whose held-out rows may choose nothing.")
    with starting_backend(read_flag(job.flags, "backend"), read_flag(job.flags, "n_jobs")):
        rows, task, estimator = _prepare(job, previous)
    split = _split(job, rows, estimator)
    eval_set = None
    if job.eval_set is not None:
        whole = join_batches(list(_open_beside(job, job.eval_set, rows, estimator)))
        eval_set = [Dataset(whole.X, **whole.outcomes, **_binning(estimator))]
    test = None if testing.file is None else _open_beside(job, testing.file, rows, estimator)

    found: Score | None = None
    trained = None
    if split is not None:
        trial = clone(estimator)
        if testing.refit and trial.checkpoint:
            trial.checkpoint = f"{trial.checkpoint}.held-out"  # each fit resumes from its own
        _fit(trial, rows, split.trained, eval_set)
        found = score(trial, rows.batches(split.scored), [])
        if not testing.refit:
            estimator, trained = trial, split.trained
    if trained is None:
        _fit(estimator, rows, None, eval_set)
    if test is not None:
        found = score(estimator, test, [])
    estimator.save(job.model)
    _note_near_categories(estimator._fitted_model().schema)

    n_trained = rows.data.n_rows if trained is None else int(trained.sum())
    which = f"all {n_trained:,} rows" if trained is None else f"the {n_trained:,} rows not held out"
    say(f"Saved {job.model}, trained on {which}.")
    if found is None:
        say("There is no validation score, since no rows were held out. See --test.")
    whose = "the saved model" if split is None or trained is not None else "the first model"
    where = f"the rows of {testing.file}" if testing.file else "held-out rows that chose nothing"
    facts = {"task": task, "trained_rows": n_trained, "rounds": estimator.n_estimators_}
    report(found, f"Validation score of {whose}, on {where}", as_json, **facts)


def _note_near_categories(schema: Schema) -> None:
    for column in schema.categorical_columns():
        first: dict[str, str] = {}
        words = (each for each in schema.feature(column).categories if isinstance(each, str))
        if second := next((w for w in words if first.setdefault(folded(w), w) != w), None):
            name, pair = schema.names and schema.names[column], [first[folded(second)], second]
            say(f"Column {shown(name)} has separate categories that look alike: {listing(pair)}.")


def _same(path: Path, other: Path | None) -> bool:
    return other is not None and path.resolve() == other.resolve()


def _prepare(job: Job, previous: Any) -> tuple[_Rows, str, Any]:
    """The rows, the task, and an estimator with the flags' parameters."""
    task = task_of_flags(job.task, job.flags)
    if previous is not None:
        name = next(name for name, kind in ESTIMATORS.items() if isinstance(previous, kind))
        task = name, "as in the model that this continues"
    for name in job.flags.keys() - {"loss"}:  # a misprint should not wait for a large file
        read_flag(job.flags, name)
    request = replace(
        job.request,
        categorical=list(map(str, as_list(read_flag(job.flags, "categorical_features")))),
        has_classes=None if task is None else task[0] == CLASSIFICATION,
        schema=None if previous is None else previous._fitted_model().schema,
        classes=getattr(previous, "classes_", None),
    )
    with blaming(job.data):
        data = open_data(job.data, job.layout, request)
        if not data.n_rows:
            raise ValueError("There are no rows to train on.")
        rows = _Rows(data)
        name, reason = task or task_of_outcomes(rows.outcomes)
        estimator = ESTIMATORS[name]() if previous is None else previous
        params = with_features(read_flags(job.flags, estimator, name), data.feature)
    if (name == RANKING) != ("qid" in rows.outcomes):
        raise ValueError("Ranking needs --qid, and no other task takes it. See --group.")
    say(f"Read {counted(data.n_rows, 'row')} and {data.description} from {job.data}.")
    say(f"Task: {name}, {reason}.{'' if task else ' --task overrides this.'}")
    return rows, name, estimator.set_params(**params)


def _split(job: Job, rows: _Rows, estimator: Any) -> Split | None:
    params, outcomes = model_params(estimator), without_features(rows.outcomes).outcomes
    task = find_task(estimator._kind, params, outcomes)
    choose_measures(params, make_objective(params, task), task)  # refused now, not after a fit
    if task.classes is not None and task.n_columns == 1:
        say(f"Classes: {listing(task.classes.tolist())}.")
    if estimator.warm_start and (job.testing.fraction or job.testing.split):
        raise ValueError(
            "--warm-start holds out no rows, which the model may have seen: use --test."
        )
    if job.testing.file is not None or job.testing.fraction == 0 or estimator.warm_start:
        return None
    split = split_rows(outcomes, task, params, job.testing)
    if split is None:
        say("There are too few rows, groups or classes to hold any out.")
    elif n_unused := int((~split.trained & ~split.scored).sum()):
        say(
            f"The score leaves out {counted(n_unused, 'row')} of weight 0 or of an untrained class."
        )
    return split


def _binning(estimator: Any) -> dict[str, Any]:
    return {name: getattr(estimator, name) for name in _BINNING}


def _open_beside(job: Job, path: Path, rows: _Rows, estimator: Any) -> Data:
    """Another file, checked before any training and read with the training file's types."""
    sample = rows.sample()
    y = sample.outcomes["y"]
    schema = read_training_data(read_examples(sample.X, y), model_params(estimator)).schema
    # Later batches may have numbers in a column that has only NaN in this one.
    special = {i: each for i, each in schema.special.items() if each.kind != EMPTY}
    classes = y[:1] if y.dtype == object else None
    request = replace(job.request, schema=replace(schema, special=special), classes=classes)
    with blaming(path):
        data = open_data(path, job.layout, request)
        if not data.n_rows:
            raise ValueError("There are no rows to score.")
        labels = data.outcomes()["y"]
        has_classes = estimator._kind == CLASSIFIER and labels.ndim == 1
        if has_classes and (new := set(labels.tolist()) - set(rows.outcomes["y"].tolist())):
            raise ValueError(f"It has a class that {job.data} lacks: {shown(min(new))}.")
    return data


def _fit(estimator: Any, rows: _Rows, chosen: np.ndarray | None, eval_set: list | None) -> None:
    n_rows = rows.data.n_rows
    which = f"all {n_rows:,}" if chosen is None else f"{chosen.sum():,} of the {n_rows:,}"
    say(f"Training on {which} rows.")
    start = perf_counter()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "eval_metric has no effect")  # the score uses it
        rows.fit(estimator, chosen, eval_set)
    rounds = counted(estimator.n_estimators_, "round")
    say(f"  {rounds} on {estimator.backend_} in {perf_counter() - start:.1f} s")
