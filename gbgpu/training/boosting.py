"""One fit, a round at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gbgpu.backends.protocol import Backend
from gbgpu.backends.workspace import Workspace
from gbgpu.formats.params import encode_params
from gbgpu.params import CUSTOM
from gbgpu.records.growth import NONE
from gbgpu.records.model import Forest, Model, join_forests
from gbgpu.records.modes import SPREAD, TRUE_CURVATURE, UNIT_CURVATURE
from gbgpu.training.evaluation import Evaluation
from gbgpu.training.forest import build_forest, fragile_columns
from gbgpu.training.gradients import bind_gradients
from gbgpu.training.growth import grow
from gbgpu.training.leaves import fit_leaves, select_quantiles
from gbgpu.training.planning import make_plan
from gbgpu.training.preparing import Prepared, prepare
from gbgpu.training.problem import Problem
from gbgpu.training.start import find_start, has_many_ties, settle_parameters

_DIVERGED = 2.0**100  # times the first residuals; gradients saturate soon after
_NO_CURVATURE = 2.0**-100

# A value for each set of rows and each metric.
Metrics = dict[str, dict[str, float]]


class Booster:
    """Use it through `boosting`."""

    def __init__(self, backend: Backend, problem: Problem, prepared: Prepared) -> None:
        self._backend, self._problem, self._features = backend, problem, prepared.features
        self._forests = [] if problem.previous is None else [problem.previous.forest]
        self._logs: list[tuple[np.ndarray, ...]] = []
        self._n_unread = 0
        self._evaluations = [
            Evaluation(backend, index, problem.measures, part.targets)
            for index, part in enumerate(problem.evaluated)
        ]
        pages = zip(self._evaluations, prepared.evaluated, strict=True)
        evaluated = [evaluation.row_set(its_pages) for evaluation, its_pages in pages]
        self._plan = plan = make_plan(problem, prepared.features, backend)
        self._workspace = Workspace(
            backend, plan, prepared.features, prepared.training, evaluated, len(problem.measures)
        )
        self._begin()
        for index, scores in enumerate(prepared.scores, NONE):
            self._workspace.write_scores(index, scores)

    def _begin(self) -> None:
        problem, workspace = self._problem, self._workspace
        objective, targets, start = problem.objective, problem.training.targets, problem.guess
        self._derivatives = objective.derivatives()
        self._gradients = bind_gradients(workspace, objective, targets, self._derivatives)
        if problem.previous is not None:
            start = problem.previous.init_score
        elif problem.params["init_score"] == "auto":
            start = find_start(workspace, objective, self._gradients, start, targets)
        self._start = start
        workspace.set_scores(start)
        for evaluation in self._evaluations:
            evaluation.start = start
        if objective.row is not None and objective.row.kinked and has_many_ties(targets, start):
            self._derivatives = objective.derivatives(many_ties=True)
            self._gradients = bind_gradients(workspace, objective, targets, self._derivatives)

        # As a metric, Huber's loss keeps its first threshold, so that rounds can be compared.
        own = settle_parameters(workspace, objective)
        if problem.measures:
            given = [own if m.parameters is None else m.parameters for m in problem.measures]
            workspace.set_metric_parameters(np.where(np.isnan(given), own, given))

    def advance(self) -> None:
        workspace, plan, objective = self._workspace, self._plan, self._problem.objective
        with self._backend.stopwatch.phase("boosting"):
            if objective.adapts_threshold:
                select_quantiles(workspace, SPREAD)
            self._gradients(TRUE_CURVATURE if objective.uses_hessian else UNIT_CURVATURE)
            if plan.by_gradient:
                workspace.count_exponents()
            if plan.samples_rows:
                workspace.sample_rows()
            workspace.count_exponents()
            workspace.start_trees()
            grow(workspace)
            fit_leaves(workspace, self._derivatives)
            workspace.add_trees()
            self._n_unread += 1
            if self._n_unread == plan.logged_rounds:
                self._read_trees()

    def evaluate(self) -> Metrics:
        if not self._evaluations:
            return {}
        workspace = self._workspace
        with self._backend.stopwatch.phase("boosting"):
            found = [each.queue(workspace) for each in self._evaluations]
            has_sums = any(each.options is not None for each in self._problem.measures)
            sums = workspace.read_metric_sums() if has_sums else np.zeros((len(found), 0))
        return {
            f"valid_{i}": each.finish(found[i], sums[i], workspace.n_dropped_bits(i))
            for i, each in enumerate(self._evaluations)
        }

    def wait(self) -> None:
        with self._backend.stopwatch.phase("boosting"):
            self._workspace.read_progress()

    def finish(self) -> None:
        """After the last round: frees the rows' memory before `model` takes its own."""
        with self._backend.stopwatch.phase("boosting"):
            if self._n_unread:
                self._read_trees()
        del self._workspace, self._gradients, self._evaluations

    def model(self, n_rounds: int) -> Model:
        """Of the first `n_rounds` rounds."""
        problem, data = self._problem, self._problem.training.data
        with self._backend.stopwatch.phase("boosting"):
            if self._n_unread:
                self._read_trees()
            if self._logs:
                self._forests = [join_forests([*self._forests, self._build()])]
                self._logs = []
        task = problem.training.targets.task
        forest = self._forests[0].trees(0, n_rounds * self._plan.n_trees)
        return Model(
            estimator=problem.estimator,
            params=encode_params(problem.given),
            chosen=problem.chosen,
            schema=data.schema,
            classes=task.classes,
            link=task.link,
            init_score=self._start,
            needs_offset=data.needs_offset,
            forest=forest,
            fragile_columns=fragile_columns(forest, self._features, problem.previous),
        )

    def _build(self) -> Forest:
        plan = self._plan
        nodes, values, sets = map(np.concatenate, zip(*self._logs, strict=True))
        with np.errstate(over="ignore"):
            forest = build_forest(nodes, values, sets, self._features, plan)
            largest_step = np.abs(forest.value).max() / plan.score_size
        if not (largest_step < _DIVERGED and np.isfinite(forest.gain).all()):
            raise self._diverged()
        first = (self._forests or [forest])[0]
        if self._problem.objective.name == CUSTOM and first.cover[0] < _NO_CURVATURE:
            raise ValueError(
                "loss has no Hessian above 0, so Newton's step cannot use it. Return 1 as the "
                "Hessian, or use a gbgpu.Loss with step='leaf_search'."
            )
        return forest

    def _read_trees(self) -> None:
        if self._workspace.read_progress()["saturated"]:
            raise self._diverged()
        self._logs.append(self._workspace.read_trees())
        self._n_unread = 0

    def _diverged(self) -> ValueError:
        rate = self._plan.learning_rate
        advice = f"learning_rate={rate}: lower it, or raise reg_lambda."
        if self._problem.objective.name == CUSTOM:
            return ValueError(
                "loss gave a gradient or Hessian that is not a number, or is beyond 1e37. If it "
                f"is right, training diverged with {advice}"
            )
        return ValueError(f"Training diverged with {advice}")

    def close(self) -> None:
        """Drops every buffer, even if a traceback keeps this object."""
        vars(self).clear()


@contextmanager
def boosting(backend: Backend, problem: Problem) -> Iterator[Booster]:
    """However it ends, the backend's memory is given back."""
    booster = None
    with backend.stopwatch.phase("binning"):
        prepared = prepare(backend, problem)
    with backend.running():
        try:
            with backend.stopwatch.phase("boosting"):
                booster = Booster(backend, problem, prepared)
            del prepared
            yield booster
        finally:
            if booster is not None:
                booster.close()
            backend.release_memory()
