"""The steps of a round as sequences of kernels, the same on both backends."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gbgpu.backends.buffers import allocate
from gbgpu.backends.children import ChildSizes
from gbgpu.backends.options import Options
from gbgpu.backends.protocol import Backend
from gbgpu.backends.rows import PageBuffers, allocate_rows
from gbgpu.formulas.tracing import RowFormula
from gbgpu.records.arrays import Array
from gbgpu.records.data import FeatureRules, RowSet
from gbgpu.records.growth import GRADIENT, HESSIAN, NONE
from gbgpu.records.plan import Plan

_PLAIN = Options()


class Workspace:
    """For one worker, only the `read_` methods wait. Sums over rows pass through `comm`."""

    def __init__(
        self,
        backend: Backend,
        plan: Plan,
        features: FeatureRules,
        training: RowSet,
        evaluated: Sequence[RowSet] = (),
        n_metrics: int = 0,
    ) -> None:
        self.backend, self.plan, self.comm = backend, plan, training.targets.comm
        self._buffers = allocate(backend, plan, features, len(evaluated), n_metrics)
        numbered = {NONE: training} | dict(enumerate(evaluated))
        self._sets = {i: allocate_rows(backend, plan, rows, i) for i, rows in numbered.items()}
        pages: list[PageBuffers] = []
        self._pages: dict[int, range] = {}
        self._whole: dict[int, list[int]] = {}
        for index, buffers in self._sets.items():
            has_rows = buffers.pages[0].n_rows > 0
            self._pages[index] = range(len(pages), len(pages) + len(buffers.pages) * has_rows)
            pages += buffers.pages
            if buffers.whole is not None:
                pages += [] if buffers.whole is pages[-1] else [buffers.whole]
                self._whole[index] = [len(pages) - 1] * has_rows
        self._training = self._pages[NONE]
        self._all = [page for numbers in self._pages.values() for page in numbers]
        self._bind = backend.binder(plan, self._buffers, pages)
        self._launches: dict[tuple[str, int, Options], Callable[[], None]] = {}
        is_shared = self.comm.size > 1
        self._children = ChildSizes(backend, plan, self._buffers, self.comm) if is_shared else None

    def _run(self, kernel: str, pages: Sequence[int] = (0,), options: Options = _PLAIN) -> None:
        for page in pages:
            key = (kernel, page, options)
            launch = self._launches.get(key)
            if launch is None:
                launch = self._launches[key] = self._bind(*key)
            launch()

    def _sum(self, buffer: Array) -> None:
        self.comm.sum(self.backend, buffer)

    # Scores and gradients.

    def set_scores(self, init_score: np.ndarray) -> None:
        self.backend.write(self._buffers.init_score, init_score)
        self._run("set_scores", self._all)

    def write_scores(self, set_index: int, scores: np.ndarray) -> None:
        """From (n_rows, n_outputs)."""
        pages = self._sets[set_index].pages
        parts = np.split(scores, np.cumsum([page.n_rows for page in pages])[:-1])
        for page, part in zip(pages, parts, strict=True):
            if page.n_rows:
                self.backend.write(page.scores, np.ascontiguousarray(part.T))

    def set_loss_parameters(self, parameters: np.ndarray) -> None:
        self.backend.write(self._buffers.loss_parameters, parameters)

    def row_gradients(self, derivatives: RowFormula, mode: int) -> None:
        self._run("compute_gradients", self._training, Options(mode=mode, formula=derivatives))

    def softmax_gradients(self, mode: int) -> None:
        self._run("softmax_gradients", self._training, Options(mode=mode))

    def ranking_gradients(self) -> None:
        for kernel in ("order_queries", "sum_pairs", "ranking_gradients"):
            self._run(kernel, self._whole[NONE])

    def given_gradients(self, function: Callable[[Array], tuple[Array, Array]]) -> None:
        """`function` takes scores to gradients and Hessians, each (n_rows, n_outputs)."""
        given = self._sets[NONE].given
        if len(given):
            given[:, GRADIENT], given[:, HESSIAN] = function(self.scores(NONE))
        self._run("store_gradients", self._training)

    def scores(self, set_index: int) -> Array:
        """A copy in backend memory, (n_rows, n_outputs)."""
        parts = [page.scores.T for page in self._sets[set_index].pages]
        self.backend.settle()
        return self.backend.arrays.concatenate(parts)

    def count_exponents(self) -> None:
        if self.plan.first_lane:
            self._run("sketch_gradients", self._training)
        self._run("count_exponents", self._training)
        self._sum(self._buffers.exponents)

    def sample_rows(self) -> None:
        """By gradient, it follows `count_exponents`."""
        if self.plan.by_gradient:
            self._run("choose_chances")
        self._run("sample_rows", self._training)

    # Growth.

    def start_trees(self) -> None:
        if self._children:
            self._children.start_round()
        self._run("start_trees")
        if self.plan.n_tree_features < self.plan.n_features:
            self._run("sample_columns")
            self._run("pack_tiles", self._training)
        self._run("make_entries", self._training)

    def build_histograms(self, first_job: int, n_jobs: int) -> None:
        """Of the wave that starts at `first_job`, among at most `n_jobs`."""
        kernel = "build_sparse_histograms" if self.plan.sparse else "build_histograms"
        self._run(kernel, self._training, Options(first_job))
        if self.comm.size > 1:
            self._sum(self._buffers.built[: n_jobs - first_job])

    def find_splits(self, first_job: int) -> None:
        wave = Options(first_job)
        if self.plan.restricts_features:
            self._run("allow_features", options=wave)
        if self.plan.n_general_features:
            self._run("find_general_splits", options=wave)
        self._run("find_splits", options=wave)
        self._run("reduce_splits", options=wave)

    def expand(self) -> None:
        if self.plan.best_first:
            self._run("choose_leaves")
        self._run("expand")

    def partition(self) -> None:
        self._run("partition", self._training)
        if self._children:
            self._children.agree()

    # Leaves.

    def sum_leaves(self) -> None:
        """Follows `expand` directly: the last step's rows need no partition."""
        self._run("sum_leaves", self._training)
        self._sum(self._buffers.leaf_sums)

    def set_leaves(self) -> None:
        self._run("set_leaves")

    def start_search(self) -> None:
        self._run("start_search")

    def sum_slopes(self, derivatives: RowFormula | None) -> None:
        """Of the loss along each search's line. Softmax has no formula of one row."""
        kernel = "sum_softmax_slopes" if derivatives is None else "sum_slopes"
        self._run(kernel, self._training, Options(formula=derivatives))
        self._sum(self._buffers.slope_sums)

    def step_search(self, mode: int) -> None:
        self._run("step_search", options=Options(mode=mode))

    def count_digits(self, mode: int, shift: int) -> None:
        self._run("count_digits", self._training, Options(mode=mode, shift=shift))
        self._sum(self._buffers.digit_counts)

    def choose_digits(self, mode: int, shift: int) -> None:
        self._run("choose_digits", options=Options(mode=mode, shift=shift))

    def add_trees(self) -> None:
        self._run("finish_trees")
        self._run("add_trees", self._all)

    # Metrics.

    def set_metric_parameters(self, parameters: np.ndarray) -> None:
        self.backend.write(self._buffers.metric_parameters, parameters)

    def predictions(self, set_index: int) -> Array:
        """In backend memory, (n_rows, n_outputs), until the next call."""
        self._run("link_scores", self._pages[set_index])
        self.backend.settle()
        return self._sets[set_index].predictions

    def add_metric(self, set_index: int, options: Options) -> None:
        """A metric without a formula is of queries."""
        if options.formula is None:
            self._run("sum_ranking_metric", self._whole[set_index], options)
        else:
            self._run("sum_metric", self._pages[set_index], options)

    def n_dropped_bits(self, set_index: int) -> int:
        return self._sets[set_index].pages[0].n_dropped_bits

    # Reading.

    def read_metric_sums(self) -> np.ndarray:
        self._sum(self._buffers.metric_sums)
        sums = self.backend.read(self._buffers.metric_sums)
        self._buffers.metric_sums.fill(0)
        return sums

    def read_progress(self) -> Any:
        return self.backend.read(self._buffers.progress)[0]

    def forget_saturation(self) -> None:
        progress = self.backend.read(self._buffers.progress)
        progress["saturated"] = 0
        self.backend.write(self._buffers.progress, progress)

    def read_selected(self) -> np.ndarray:
        """Each output's quantile, after a selection over all rows."""
        return self.backend.read(self._buffers.searches, self.plan.n_outputs)["value"]

    def read_root_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Each output's total gradient and Hessian, after `sum_leaves` on trees with no split."""
        sums = self.backend.read(self._buffers.leaf_sums, self.plan.n_outputs)
        scales = self.backend.read(self._buffers.scales, self.plan.n_outputs)
        return (
            sums[:, GRADIENT] / scales["leaf_gradient"] / self.plan.residual_unit,
            sums[:, HESSIAN] / scales["leaf_hessian"],
        )

    def read_trees(self) -> tuple[np.ndarray, ...]:
        """The nodes, values and sets of the rounds finished since the last call."""
        buffers, progress = self._buffers, self.backend.read(self._buffers.progress)
        n_logged = int(progress["n_logged"][0])
        logs = (buffers.tree_log, buffers.value_log, buffers.set_log)
        found = tuple(self.backend.read(log, n_logged) for log in logs)
        progress["n_logged"] = 0
        self.backend.write(buffers.progress, progress)
        return found
