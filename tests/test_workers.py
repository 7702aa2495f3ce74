"""Workers give the model of one machine. Here they are threads; test_dask.py has processes."""

import copy
import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import gbgpu
from gbgpu.backends import children
from gbgpu.backends.cpu.backend import CpuBackend
from gbgpu.backends.switch import choose_backend
from gbgpu.estimators import base
from gbgpu.formulas import sums
from tests.dividing import (
    FEW,
    MANY,
    assert_same_fit,
    cut,
    fit_on_threads,
    make_table,
    pick,
    ranker,
    run_workers,
)
from tests.helpers import classifier, regressor, saved

TABLE, OTHER = make_table(), make_table(300, seed=1)
# Uneven and interleaved. The first worker holds only an empty partition.
ENDS, OWNERS = [10, 200, 200, 330, 500], [2, 1, 0, 2, 1, 2]
STOPS = {"n_estimators": 6, "learning_rate": 1.0, "early_stopping_rounds": 1}
WEIGHTED = {"sample_weight": "weight"}
RANKED = {"y": "grade", "qid": "query"}
SQUARES = gbgpu.Loss(lambda y, s: (y - s) * (y - s) / 2, lambda y, s: s - y, lambda y, s: 1.0)


def bare_squares(y, score):
    return score - y, np.ones_like(score)


def check(estimator, arguments, ends=ENDS, owners=OWNERS):
    found = fit_on_threads(clone(estimator), cut(arguments, ends), owners)
    assert_same_fit(found, clone(estimator).fit(**arguments))
    return found


CASES = {
    "squared_error": (regressor(), {}),
    "absolute_error": (regressor(loss="absolute_error"), WEIGHTED),
    "ties": (regressor(loss="absolute_error"), {"y": "grade"}),
    "huber": (regressor(loss="huber", **STOPS), WEIGHTED),
    "quantiles": (regressor(loss="quantile", quantile=[0.2, 0.8]), {"offset": "offset"}),
    "poisson": (regressor(loss="poisson"), {"y": "size", "offset": "offset"}),
    "gamma": (regressor(loss="gamma", step="leaf_search"), {"y": "size", **WEIGHTED}),
    "tweedie": (regressor(loss="tweedie", step="tree_search"), {"y": "size"}),
    "users_loss": (regressor(loss=SQUARES), {}),
    "users_function": (regressor(loss=bare_squares), WEIGHTED),
    "two_targets": (regressor(multi_strategy="multi_output_tree"), {"y": ["y", "size"]}),
    "binary": (classifier(), {"y": "flag", "offset": "offset"}),
    "exponential": (classifier(loss="exponential", step="leaf_search"), {"y": "flag"}),
    "softmax": (classifier(step="tree_search"), {"y": "name"}),
    "softmax_leaves": (
        classifier(step="leaf_search"),
        {"y": "grade", "offset": ["a", "c", "size"]},
    ),
    "balanced": (classifier(class_weight="balanced"), {"y": "name", **WEIGHTED}),
    "class_weight": (classifier(class_weight={0: 3.0}), {"y": "grade"}),
    "multilabel": (classifier(**STOPS), {"X": MANY, "y": ["flag", "other_flag"]}),
    "ndcg": (ranker(**STOPS), RANKED | WEIGHTED),
    "pairwise": (ranker(loss="pairwise", subsample=0.6), RANKED),
    "few_categories": (regressor(), {"X": FEW, **WEIGHTED}),
    "many_categories": (regressor(**STOPS), {"X": MANY, "offset": "offset", **WEIGHTED}),
    "many_categories_softmax": (classifier(), {"X": MANY, "y": "name"}),
    "declared": (regressor(categorical_features=["group"]), {"X": ["a", "group"]}),
    "offset_column": (regressor(offset_column="c", **STOPS), WEIGHTED),
    "subsample": (regressor(subsample=0.5, colsample_bytree=0.7, colsample_bynode=0.5), WEIGHTED),
    "gradient_sampling": (classifier(subsample=0.4, sampling="gradient"), {"y": "grade"}),
    "best_first": (regressor(max_depth=None, max_leaves=9, min_samples_leaf=20), WEIGHTED),
    "unlimited_depth": (regressor(max_depth=None), {}),
    "constraints": (
        regressor(monotone_constraints={"c": 1}, interaction_constraints=[["a", "c"], ["b"]]),
        {},
    ),
    "stop_random": (classifier(**STOPS), {"y": "flag"}),
    "stop_groups": (classifier(**STOPS), {"y": "name", "groups": "group", **WEIGHTED}),
    "stop_named_groups": (regressor(**STOPS), {"groups": "many"}),
    "stop_last": (regressor(validation_split="last", **STOPS), {"X": MANY}),
    "stop_last_queries": (ranker(validation_split="last", **STOPS), RANKED),
}


@pytest.mark.parametrize("case", CASES)
def test_workers_give_the_model_of_one_machine(case):
    estimator, names = CASES[case]
    check(estimator, pick(TABLE, **names))


@pytest.mark.parametrize("case", ["many_categories", "softmax", "ndcg"])
def test_workers_agree_on_each_backend(backend, case):
    estimator, names = CASES[case]
    estimator = clone(estimator).set_params(n_estimators=2, max_depth=2)
    arguments = pick(TABLE, **names)
    found = clone(estimator).set_params(backend=backend)
    fit_on_threads(found, cut(arguments, ENDS), OWNERS)
    assert_same_fit(found, estimator.fit(**arguments))


@pytest.mark.parametrize(
    ("X", "params"),
    [
        (FEW, {}),
        (MANY, {"max_leaves": 6, "colsample_bynode": 0.6}),
        (FEW, {"monotone_constraints": {"a": 1}, "min_samples_leaf": 5}),
        ("sparse", {}),
        ("few slots", {}),
    ],
)
def test_workers_on_different_backends_build_the_same_children(emulator, monkeypatch, X, params):
    arguments = pick(TABLE, X if isinstance(X, list) else ["a", "b", "c"], **WEIGHTED)
    if X == "sparse":
        arguments["X"] = sparse.csr_matrix(arguments["X"].clip(lower=0))
    if X == "few slots":
        monkeypatch.setattr(CpuBackend, "histogram_budget", lambda self, reserved: (1, 1))
    estimator = regressor(n_estimators=3, max_depth=4, **params)
    expected, names = clone(estimator).fit(**arguments), itertools.cycle(["numpy", "cuda"])
    monkeypatch.setattr(base, "choose_backend", lambda **_: choose_backend(next(names), 1))
    assert_same_fit(fit_on_threads(estimator, cut(arguments, [250]), [0, 1]), expected)


def watch_children(monkeypatch):
    """Lists, for each step, the rounds begun, the guess, and the counts if they were exchanged."""
    steps, agree = [], children.ChildSizes.agree

    def watched(self):
        guess = self._guess()
        agree(self)
        rows = self._buffers.child_rows[: guess.size].reshape(guess.shape).copy()
        if self._comm.rank == 0:
            steps.append((self._n_rounds, guess, None if self._guesses else rows))

    monkeypatch.setattr(children.ChildSizes, "agree", watched)
    return steps


def test_equal_hessians_give_the_childrens_sizes_exactly(monkeypatch):
    steps = watch_children(monkeypatch)
    monkeypatch.setattr(children, "ROUNDS_PER_COUNT", 2)
    estimator = regressor(n_estimators=6, max_depth=5, init_score=0.0)
    check(estimator, pick(TABLE, FEW), [300], [0, 1])
    counted = [step for step in steps if step[2] is not None]
    assert {step[0] for step in counted} == {1, 3, 5}
    for _, guess, rows in counted:
        np.testing.assert_allclose(guess / guess.sum(), rows / rows.sum())


def test_workers_go_on_counting_rows_where_hessians_mislead(monkeypatch):
    steps = watch_children(monkeypatch)
    monkeypatch.setattr(children, "EXCHANGE_CELLS", 10)
    arguments = pick(TABLE) | {"sample_weight": np.where(TABLE.a > 1, 1000.0, 1.0)}
    check(regressor(n_estimators=4, max_depth=4, init_score=0.0), arguments, [300], [0, 1])
    assert {step[0] for step in steps if step[2] is not None} == {1, 2, 3, 4}


@pytest.mark.parametrize("case", ["huber", "balanced", "many_categories", "ndcg"])
def test_a_worker_whose_rows_all_weigh_nothing(case):
    estimator, names = CASES[case]
    table = TABLE.assign(weight=TABLE.weight * (TABLE.index >= 200))
    check(estimator, pick(table, **names), [200, 400], [0, 1, 2])


def test_a_worker_whose_rows_are_all_held_out():
    check(CASES["stop_last"][0], pick(TABLE, MANY), [570], [1, 0])


@pytest.mark.parametrize("y", ["name", "grade", "flag"])
def test_each_worker_lacks_some_classes(y):
    table = TABLE.sort_values(y, ascending=False)
    estimator = classifier(class_weight="balanced", **STOPS)
    check(estimator, pick(table, y=y), [100, 400], [0, 1, 2])


def test_narrow_gradients_and_a_bin_sample():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((140_000, 2))
    X[-1, 1] = np.nan
    arguments = {"X": X, "y": X[:, 0] + rng.standard_normal(len(X))}
    check(regressor(subsample=0.8), arguments, [1, 33_333, 90_001], [0, 1, 0, 2])
    arguments["y"][5] = 1e9  # one worker's outlier makes all use wide gradients
    check(regressor(), arguments, [70_000], [0, 1])


def test_sparse_rows():
    X = sparse.random(600, 60, 0.02, "csr", random_state=0)
    check(regressor(**STOPS), {"X": X, "y": X @ np.arange(60.0)})


def test_one_offset_for_all_classes():
    check(classifier(), pick(TABLE, y="grade") | {"offset": 0.5})


def fit_with_eval_set(estimator, names, eval_owners):
    arguments, evaluated = pick(TABLE, **names), pick(OTHER, **names)
    found = fit_on_threads(
        clone(estimator), cut(arguments, [250]), [0, 1], cut(evaluated, [100]), eval_owners
    )
    return found, clone(estimator).fit(**arguments, eval_set=[gbgpu.Dataset(**evaluated)])


@pytest.mark.parametrize("eval_owners", [[1, 1], [2, 0]], ids=["no_evaluation", "no_training"])
@pytest.mark.parametrize(
    ("make", "metrics", "names"),
    [
        (regressor, ["rmse", "mae", "poisson", "quantile"], {"X": MANY, "y": "size", **WEIGHTED}),
        (classifier, ["log_loss", "accuracy", "exponential"], {"y": "flag", "offset": "offset"}),
        (classifier, ["log_loss", "accuracy"], {"y": "name", **WEIGHTED}),
        (ranker, ["ndcg@3", "map@3", "ndcg"], RANKED | WEIGHTED),
    ],
)
def test_summed_metrics_are_exact(make, metrics, names, eval_owners):
    assert_same_fit(*fit_with_eval_set(make(eval_metric=metrics, **STOPS), names, eval_owners))


@pytest.mark.parametrize("eval_owners", [[1, 1], [2, 0]], ids=["no_evaluation", "no_training"])
@pytest.mark.parametrize("y", ["flag", "name", ["flag", "other_flag"]])
def test_curves_and_a_users_mean_agree_to_rounding(y, eval_owners):
    def mean(y, prediction, weight):
        return np.average(prediction.reshape(len(y), -1)[:, 0], weights=weight)

    metrics = ["auc", "average_precision", gbgpu.Metric(mean, "mean", True)]
    estimator = classifier(eval_metric=metrics, **STOPS)
    found, expected = fit_with_eval_set(estimator, {"y": y, **WEIGHTED}, eval_owners)
    assert saved(found) == saved(expected)
    for name, values in expected.evals_result_["valid_0"].items():
        np.testing.assert_allclose(found.evals_result_["valid_0"][name], values, rtol=1e-14)


def test_callbacks_run_once_a_round_and_stop_every_worker():
    seen = []

    def stop(state):
        seen.append(state.round)
        return state.round == 1

    estimator = regressor(n_estimators=5, callbacks=[stop])
    found = fit_on_threads(estimator, cut(pick(TABLE), ENDS), OWNERS)
    assert seen == [0, 1]
    assert_same_fit(found, clone(estimator).fit(**pick(TABLE)))


@pytest.mark.parametrize("case", ["subsample", "many_categories", "softmax", "offset_column"])
def test_warm_start(case):
    estimator, names = CASES[case]
    arguments = pick(TABLE, **names)
    first = clone(estimator).set_params(n_estimators=1, warm_start=True).fit(**arguments)
    first.set_params(n_estimators=3)
    found = fit_on_threads(copy.deepcopy(first), cut(arguments, ENDS), OWNERS)
    assert_same_fit(found, first.fit(**arguments))


def test_a_checkpoint_resumes_on_other_workers(tmp_path):
    def fail(state):
        if state.round == 1:
            raise KeyError

    estimator = regressor(n_estimators=4, early_stopping_rounds=3, subsample=0.7)
    arguments, seen = pick(TABLE, MANY, groups="group", **WEIGHTED), []
    saving = clone(estimator).set_params(checkpoint=tmp_path / "fit", callbacks=[fail])
    with pytest.raises(KeyError):
        fit_on_threads(saving, cut(arguments, ENDS), OWNERS)
    saving.set_params(callbacks=[lambda state: seen.append(state.round)])
    fit_on_threads(saving, cut(arguments, ENDS), [0, 0, 1, 1, 0, 1])
    assert seen == [2, 3]
    assert_same_fit(saving, estimator.fit(**arguments))


def test_a_loss_that_is_undefined_on_one_workers_rows():
    # At a score of 0 only the last worker's gradients are infinite, and all must start again.
    loss = gbgpu.Loss(
        lambda y, s: (y - s) * (y - s) / 2,
        lambda y, s: s - y + gbgpu.ops.where(y > 50.0, 1e-9 / s, 0.0),
        lambda y, s: 1.0,
    )
    y = TABLE.y + 10 + 50 * (TABLE.index >= 590)
    check(regressor(loss=loss), pick(TABLE) | {"y": y}, [300], [0, 1])


def test_a_query_on_two_workers_is_an_error():
    with pytest.raises(ValueError, match="Query 30 has rows on more than one worker"):
        fit_on_threads(ranker(), cut(pick(TABLE, **RANKED), [305]), [0, 1])


def test_a_query_may_span_partitions_of_one_worker():
    check(ranker(), pick(TABLE, **RANKED), [105, 300], [1, 1, 0])


def test_workers_with_other_columns_are_an_error():
    batches = [pick(TABLE, ["a", "b"]), pick(TABLE, ["a", "c"])]
    with pytest.raises(ValueError, match="must be alike"):
        fit_on_threads(regressor(), batches, [0, 1])


def test_selection_over_workers_equals_sorting():
    values = np.random.default_rng(0).standard_normal(200) * 10.0 ** np.arange(-100, 100)
    values[:20] = 0.0
    parts, ranks = np.split(values, [0, 70]), np.arange(0, 200, 7)
    for found in run_workers(3, lambda comm: sums.select(parts[comm.rank], ranks, comm)):
        np.testing.assert_array_equal(found, np.sort(values)[ranks])
