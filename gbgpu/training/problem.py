"""A fit with all its input and parameters checked, before any backend is chosen."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gbgpu.data.examples import Examples
from gbgpu.data.outcomes import Outcomes
from gbgpu.data.splitting import choose_held_out
from gbgpu.data.tables import check_offset
from gbgpu.data.targets import check_domain, make_targets
from gbgpu.data.training_data import TrainingData, read_training_data
from gbgpu.data.vectors import levels_to_the_user, naming
from gbgpu.params import RANKING_LOSSES, as_list, is_default
from gbgpu.records.data import Targets, Task
from gbgpu.records.model import Model
from gbgpu.records.plan import Shape
from gbgpu.training import defaults
from gbgpu.training.constraints import read_directions, read_groups
from gbgpu.training.metrics import Measure, check_labels, choose_measures
from gbgpu.training.objective import Objective, find_task, make_objective
from gbgpu.training.resuming import check_continues
from gbgpu.training.shape import make_shape, tree_limits
from gbgpu.training.start import first_guess

_LOSSES_OF = {
    "quantile": ("quantile",),
    "huber_delta": ("huber",),
    "tweedie_power": ("tweedie",),
    "ndcg_truncation": ("ndcg",),
    "pair_normalization": RANKING_LOSSES,
}


@dataclass(frozen=True)
class Part:
    """Rows to train on or to evaluate."""

    data: TrainingData
    targets: Targets
    chosen: np.ndarray | None = None  # a flag for each of the data's rows, unless it takes all


@dataclass(frozen=True)
class Problem:
    estimator: str
    given: dict[str, Any]  # the user's parameters
    chosen: dict[str, Any]  # for those of the trees that are 'auto'
    params: dict[str, Any]  # what this fit runs with
    searches: bool  # whether `n_estimators` is only a ceiling, until held-out rows have chosen
    objective: Objective
    shape: Shape
    training: Part
    evaluated: list[Part]
    measures: list[Measure]
    directions: np.ndarray  # by column, as are the groups
    groups: np.ndarray
    guess: np.ndarray
    previous: Model | None

    @property
    def first_round(self) -> int:
        return 0 if self.previous is None else self.previous.n_rounds

    def tree_limits(self) -> tuple[int, int]:
        return tree_limits(self.params, self.training.targets.share.n_total, self.shape.n_outputs)

    @property
    def held(self) -> np.ndarray | None:
        return None if self.training.chosen is None else ~self.training.chosen


def pose(
    estimator: str,
    params: dict[str, Any],
    data: TrainingData,
    eval_sets: dict[str, Examples],
    previous: Model | None = None,
    classes: np.ndarray | None = None,
) -> Problem:
    """The keys of `eval_sets` name them in errors."""
    _check_combination(params)
    schema, outcomes = data.schema, data.outcomes
    task = find_task(estimator, params, outcomes, classes if previous is None else previous.classes)
    objective, shape, measures = (
        make_objective(params, task),
        make_shape(params, task.n_outputs),
        [],
    )
    if not task.takes_offsets(len(schema.offset_columns)):
        raise ValueError(
            f"offset_column must name {task.n_outputs} column(s), one for each output, but it "
            f"names {len(schema.offset_columns)}."
        )
    if previous is not None:
        check_continues(previous, params, task, shape, data)
    is_auto = params["n_estimators"] == "auto"
    holds_out = (is_auto or params["early_stopping_rounds"] is not None) and not eval_sets
    if holds_out or eval_sets:
        measures = choose_measures(params, objective, task)
    _warn_of_unused(params, holds_out, bool(measures))
    if holds_out and previous is not None and (is_auto or not _kept_rows_out(previous.params)):
        message = (
            "warm_start stops on held-out rows that the model may have seen: pass an eval_set."
        )
        warnings.warn(message, stacklevel=levels_to_the_user())

    evaluated = []
    for name, examples in eval_sets.items():
        with naming(name):
            check_offset(schema, data.needs_offset, examples.outcomes.offsets, "its Dataset")
            other = read_training_data(examples, params, schema)
            evaluated.append(_evaluated_part(other, other.outcomes, task, measures))
    training = Part(data, make_targets(task, outcomes, params.get("class_weight")))
    check_domain(objective.name, training.targets.labels, outcomes.rows, "loss")
    for measure in measures if holds_out else ():
        check_labels(measure, training.targets, outcomes.rows)

    is_absurd = defaults.has_absurd_target(params, objective, training.targets)
    chosen = defaults.choose(params, objective, training.targets, is_absurd)
    settled = params | chosen
    if settled["sampling"] == "gradient" and settled["subsample"] == 1:
        raise ValueError("sampling='gradient' has no effect unless subsample is below 1.")
    if settled["validation_fraction"] == "auto":
        settled["validation_fraction"] = defaults.VALIDATION_FRACTION
    if is_auto:
        rate, first = settled["learning_rate"], previous.n_rounds if previous else 0
        patience = params["early_stopping_rounds"] or defaults.patience(rate)
        settled["n_estimators"] = first + defaults.most_rounds(rate)
        if is_absurd and holds_out:
            settled["n_estimators"] = first + defaults.untried_rounds(rate, is_absurd)
        settled["early_stopping_rounds"] = patience if eval_sets else None
    problem = Problem(
        estimator=estimator,
        given=params,
        chosen=chosen,
        params=settled,
        searches=is_auto and holds_out and not is_absurd,
        objective=objective,
        shape=shape,
        training=training,
        evaluated=evaluated,
        measures=measures,
        directions=read_directions(params, schema),
        groups=read_groups(params, schema),
        guess=first_guess(params, objective, training.targets),
        previous=previous,
    )
    problem = hold_out(problem) if holds_out and not is_auto else problem
    problem.tree_limits()  # refuses trees that could be too large
    return problem


def hold_out(problem: Problem, turn: int = 0) -> Problem:
    """The problem with some of its training rows evaluated instead, and others at each turn."""
    params, data, whole = problem.params, problem.training.data, problem.training.targets
    fraction, split = params["validation_fraction"], params["validation_split"]
    held = choose_held_out(data.outcomes, whole, fraction, split, params["random_state"], turn)
    with naming("the rows held out by validation_fraction"):
        outcomes = data.outcomes.subset(np.flatnonzero(held))
        evaluated = _evaluated_part(data, outcomes, whole.task, problem.measures)
    outcomes = data.outcomes.subset(np.flatnonzero(~held))
    targets = make_targets(whole.task, outcomes, params.get("class_weight"))
    return replace(
        problem,
        training=Part(data, targets, ~held),
        evaluated=[replace(evaluated, chosen=held)],
        guess=first_guess(params, problem.objective, targets),
    )


def _evaluated_part(
    data: TrainingData, outcomes: Outcomes, task: Task, measures: list[Measure]
) -> Part:
    part = Part(data, make_targets(task, outcomes))
    for measure in measures:
        check_labels(measure, part.targets, outcomes.rows)
    return part


def _kept_rows_out(params: dict[str, Any]) -> bool:
    return params["early_stopping_rounds"] is not None and params["n_estimators"] != "auto"


def _check_combination(params: dict[str, Any]) -> None:
    metrics = [each for each in as_list(params["eval_metric"]) if each not in RANKING_LOSSES]
    for name, losses in _LOSSES_OF.items():
        if not (is_default(params, name) or any(e in losses for e in (params["loss"], *metrics))):
            wanted = " or ".join(map(repr, losses))
            raise ValueError(f"{name}={params[name]!r} has no effect unless loss={wanted}.")
    if not is_default(params, "sketch_size") and is_default(params, "multi_strategy"):
        raise ValueError("sketch_size has no effect unless multi_strategy='multi_output_tree'.")


def _warn_of_unused(params: dict[str, Any], holds_out: bool, evaluates: bool) -> None:
    """These depend on the call, so an estimator that has them is not wrong."""
    holding = "n_estimators='auto' or early_stopping_rounds, and no eval_set"
    for name, is_used, need in (
        ("validation_fraction", holds_out, holding),
        ("validation_split", holds_out, holding),
        ("eval_metric", evaluates, "an eval_set, early_stopping_rounds or n_estimators='auto'"),
    ):
        if not (is_used or is_default(params, name)):
            message = f"{name} has no effect in this fit: it needs {need}."
            warnings.warn(message, stacklevel=levels_to_the_user())
