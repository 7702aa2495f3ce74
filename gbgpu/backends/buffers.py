"""The memory of a fit that belongs to no row. Kernels take these fields by name."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gbgpu.backends.protocol import Backend
from gbgpu.records.arrays import Array
from gbgpu.records.data import FeatureRules
from gbgpu.records.growth import (
    JOB,
    N_DOUBLE_EXPONENTS,
    N_EXPONENTS,
    NODE,
    NONE,
    PROGRESS,
    SCALE,
    SEARCH,
    SELECTION,
    SET_WORDS,
    SLOPE_WORDS,
)
from gbgpu.records.plan import Plan


@dataclass(frozen=True, kw_only=True)
class Buffers:
    """An array that the plan has no use for is empty."""

    bin_offsets: Array  # (n_features + 1,) where each feature starts in a histogram
    zero_bins: Array  # (n_features,) the bin of an entry absent from a sparse page
    general_features: Array  # (n_general_features,) those that need the general search
    set_of_feature: Array  # (n_features,) its place among those whose bins are categories, or NONE
    directions: Array  # (n_features,) monotone constraints: -1, 0 or 1
    groups: Array  # (n_features, n_group_words) a bit for each interaction group that it is in
    feature_places: Array  # (n_features,) see formulas/sampling.py
    allowed: Array  # (2 * wave_size, n_features) whether a node may split on a feature
    init_score: Array  # (n_outputs,)
    loss_parameters: Array  # (n_outputs,)
    progress: Array  # (1,)
    exponents: Array  # (n_series, channel, SAMPLED or PEAKS, exponent); zero between rounds
    scales: Array  # (n_series,)
    nodes: Array  # (max_nodes,)
    splits: Array  # (max_splits,) the nodes that the last step split
    child_rows: Array  # (2 * max_splits,) rows in each of the newest nodes: see children.py
    jobs: Array  # (2 * max_splits,)
    free_slots: Array  # (n_slots,) a stack
    built: Array  # (wave_size, n_lanes * n_channels, total_bins); zero between waves
    kept: Array  # (n_slots, n_lanes * n_channels, total_bins); running sums within each feature
    # By place, `node * leaf_width + column`:
    leaf_sums: Array  # (max_places, 3)
    leaf_values: Array  # (max_places,)
    searches: Array  # (max_places,)
    slope_sums: Array  # (max_places, SLOPE_WORDS); zero between iterations
    selections: Array  # (max_places,)
    digit_counts: Array  # (max_places, 2**digit_bits); zero between passes
    # The bins that go left, as SET_WORDS words of bits.
    candidate_sets: Array  # (2 * wave_size, n_set_features, SET_WORDS)
    node_sets: Array  # beside `nodes`
    # Finished rounds:
    tree_log: Array  # (logged_rounds * max_nodes,)
    value_log: Array  # (logged_rounds * max_nodes, leaf_width)
    set_log: Array  # beside `tree_log`
    metric_parameters: Array  # (n_metrics, n_outputs)
    metric_sums: Array  # (n_sets, n_metrics, N_DOUBLE_EXPONENTS): see `summable_double`


def allocate(
    backend: Backend, plan: Plan, features: FeatureRules, n_sets: int, n_metrics: int
) -> Buffers:
    set_features = np.array(sorted(features.origins.set_sizes), np.int32)
    set_of_feature = np.full(plan.n_features, NONE, np.int32)
    set_of_feature[set_features] = range(len(set_features))
    all_features = np.arange(plan.n_features, dtype=np.int32)
    n_node_sets = plan.max_nodes if plan.n_set_features else 0
    histogram = (plan.n_lanes * plan.n_channels, plan.total_bins)
    n_places, n_logged = plan.max_nodes * plan.leaf_width, plan.logged_rounds * plan.max_nodes
    n_selections = n_places if plan.selects else plan.n_outputs if plan.digit_bits else 0
    n_searches = n_places if plan.searches_leaves or plan.has_monotone else n_selections
    progress = np.zeros(1, PROGRESS)
    progress["round"] = plan.first_round
    return Buffers(
        bin_offsets=backend.upload(features.cuts.bin_offsets.astype(np.int64)),
        zero_bins=backend.upload(features.cuts.zero_ranks),
        general_features=backend.upload(all_features if plan.all_general else set_features),
        set_of_feature=backend.upload(set_of_feature),
        directions=backend.upload(features.directions),
        groups=backend.upload(features.groups),
        feature_places=backend.upload(all_features.copy()),
        allowed=backend.empty(
            (2 * plan.wave_size * plan.restricts_features, plan.n_features), np.uint8
        ),
        init_score=backend.empty((plan.n_outputs,), np.float64),
        loss_parameters=backend.zeros((plan.n_outputs,), np.float64),
        progress=backend.upload(progress),
        exponents=backend.zeros((plan.n_series, 2, 2, N_EXPONENTS), np.int64),
        scales=backend.zeros((plan.n_series,), SCALE),
        nodes=backend.empty((plan.max_nodes,), NODE),
        splits=backend.empty((plan.max_splits,), np.int32),
        child_rows=backend.zeros((2 * plan.max_splits,), np.int64),
        jobs=backend.empty((2 * plan.max_splits,), JOB),
        free_slots=backend.empty((plan.n_slots,), np.int32),
        built=backend.zeros((plan.wave_size, *histogram), np.int64),
        kept=backend.empty((plan.n_slots, *histogram), np.int64),
        leaf_sums=backend.zeros((n_places, 3), np.int64),
        leaf_values=backend.empty((n_places,), np.float64),
        searches=backend.zeros((n_searches,), SEARCH),
        slope_sums=backend.zeros((n_places * (plan.n_iterations > 0), SLOPE_WORDS), np.int64),
        selections=backend.zeros((n_selections,), SELECTION),
        digit_counts=backend.zeros((n_selections, 2**plan.digit_bits), np.int64),
        candidate_sets=backend.empty(
            (2 * plan.wave_size, plan.n_set_features, SET_WORDS), np.uint32
        ),
        node_sets=backend.zeros((n_node_sets, SET_WORDS), np.uint32),
        tree_log=backend.empty((n_logged,), NODE),
        value_log=backend.empty((n_logged, plan.leaf_width), np.float64),
        set_log=backend.empty((plan.logged_rounds * n_node_sets, SET_WORDS), np.uint32),
        metric_parameters=backend.zeros((n_metrics, plan.n_outputs), np.float64),
        metric_sums=backend.zeros((n_sets, n_metrics, N_DOUBLE_EXPONENTS), np.int64),
    )


def by_name(*records: Any) -> dict[str, Any]:
    """The fields of some dataclasses, without the copies that `dataclasses.asdict` makes."""
    return {f.name: getattr(record, f.name) for record in records for f in fields(record)}
