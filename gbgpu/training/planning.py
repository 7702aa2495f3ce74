"""From parameters and data to the Plan of a fit."""

from typing import Any

import numpy as np

from gbgpu.backends.buffers import by_name
from gbgpu.backends.protocol import Backend
from gbgpu.backends.rows import row_bytes
from gbgpu.formulas.ranking import MAX_QUERY_ROWS
from gbgpu.formulas.splits import UNBOUNDED
from gbgpu.records.data import FeatureRules
from gbgpu.records.growth import CANDIDATE, MAX_BINS, NODE
from gbgpu.records.plan import Plan, Sampling
from gbgpu.training.penalties import make_rules, make_searching
from gbgpu.training.problem import Problem

ALWAYS_WIDE_ROWS = 10_000  # on small tables rounding noise would decide splits
LOG_BYTES = 2**25
_HOST_LOG_BYTES = 2**18  # reading it makes no device wait
_ROUND_COPIES = 16  # a node's record, sums and searches, and room to spare
_LEAST_HISTOGRAMS = 4
_MAX_LEAF_BITS = 50  # the range of `nearest_integer`


def truncation(params: dict[str, Any]) -> int:
    return (params["ndcg_truncation"] if params["loss"] == "ndcg" else None) or MAX_QUERY_ROWS


def _sampling(params: dict[str, Any], features: FeatureRules) -> Sampling:
    counts = [len(features.directions)]
    for scope in ("tree", "level", "node"):
        counts.append(max(1, round(counts[-1] * params[f"colsample_by{scope}"])))
    return Sampling(
        subsample=params["subsample"],
        by_gradient=params["sampling"] == "gradient",
        n_tree_features=counts[1],
        n_level_features=counts[2],
        n_node_features=counts[3],
        max_cuts=params["max_cuts"] or MAX_BINS,
        n_group_words=features.groups.shape[1],
    )


def _round_bytes(problem: Problem) -> int:
    shape = problem.shape
    return 2 * problem.tree_limits()[1] * (shape.n_trees * NODE.itemsize + 8 * shape.n_outputs)


def _logged_rounds(problem: Problem, on_host: bool = False) -> int:
    n_rounds = problem.params["n_estimators"] - problem.first_round
    n_bytes = min(LOG_BYTES, _HOST_LOG_BYTES) if on_host else LOG_BYTES
    return max(1, min(n_rounds, n_bytes // _round_bytes(problem)))


def _node_bytes(problem: Problem) -> int:
    return (_ROUND_COPIES + 2 * _logged_rounds(problem)) * _round_bytes(problem)


def fixed_bytes(problem: Problem) -> int:
    """For nodes and a few histograms, as far as that is known before binning."""
    data = problem.training.data
    n_bins = data.schema.n_features * (2 if data.examples.sparse else problem.params["max_bin"])
    return _node_bytes(problem) + _LEAST_HISTOGRAMS * 8 * 3 * problem.shape.n_lanes * n_bins


def make_plan(problem: Problem, features: FeatureRules, backend: Backend) -> Plan:
    params, objective, guess, shape = (
        problem.params,
        problem.objective,
        problem.guess,
        problem.shape,
    )
    targets, n_features = problem.training.targets, len(features.directions)
    n_rows, n_outputs = targets.share.n_total, targets.n_outputs
    (depth, leaves), best_first = problem.tree_limits(), params["max_leaves"] is not None
    rules = make_rules(params, objective, targets, guess, features, shape)
    searching = make_searching(params, objective, targets, guess, rules, 2 * leaves * n_outputs)
    is_bounded = rules.has_monotone or rules.split_alpha > 0 or rules.max_split_value < UNBOUNDED

    sparse = problem.training.data.examples.sparse
    total_bins = int(features.cuts.bin_offsets[-1]) + sparse
    histogram_bytes = 8 * shape.n_lanes * (3 if rules.min_child_rows else 2) * total_bins
    reserved = row_bytes(len(targets.labels), shape.n_series, targets.task.ranks) + _node_bytes(
        problem
    )
    budget = np.min(targets.comm.gather(backend.histogram_budget(reserved)), axis=0).tolist()
    wave_limit = max(1, budget[0] // (histogram_bytes + 2 * CANDIDATE.itemsize * n_features))
    slot_limit = max(1, budget[1] // histogram_bytes)
    # Depth-wise, the last level with histograms needs only its parents' to be kept.
    widest = max(1, min(leaves, 2 ** min(depth - 2, 63) if depth > 1 else 1))
    slots = shape.n_trees * (leaves if best_first else widest)
    jobs = shape.n_trees * (1 if best_first else widest) * (1 if slots <= slot_limit else 2)

    return Plan(
        **by_name(shape, rules, searching, _sampling(params, features)),
        first_round=problem.first_round,
        n_features=n_features,
        total_bins=total_bins,
        sparse=sparse,
        n_set_features=len(features.origins.set_sizes),
        all_general=is_bounded or shape.leaf_width > 1,
        seed=params["random_state"],
        link=targets.task.link,
        # An entry has room for one series' narrow values.
        always_wide=n_rows <= ALWAYS_WIDE_ROWS or shape.leaf_width > 1,
        leaf_bits=min(62 - n_rows.bit_length(), _MAX_LEAF_BITS),
        by_ndcg=objective.name == "ndcg",
        truncation=truncation(params),
        normalised=params.get("pair_normalization", False),
        best_first=best_first,
        max_depth=depth,
        max_leaves=leaves,
        n_slots=min(slots, slot_limit),
        slots_suffice=slots <= slot_limit,
        wave_size=min(jobs, wave_limit),
        logged_rounds=_logged_rounds(problem, on_host=backend.arrays is np),
    )
