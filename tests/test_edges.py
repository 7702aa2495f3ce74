"""Where thresholds fall: extreme values, rare values, missing values and few bins."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gbgpu.data import sampling
from gbgpu.records.data import Table
from tests.helpers import MEANS, base_data, nodes_of, regressor, reloaded, route, skip_if_emulated


def fit_ranks(backend, values, **params):
    """A model that maps each of the values to its position."""
    X, y = np.repeat(values, 3)[:, None], np.repeat(np.arange(len(values)), 3)
    return regressor(backend, **MEANS | {"max_depth": 5} | params).fit(X, y)


def neighbours(value, dtype):
    value = dtype(value)
    return np.array([np.nextafter(value, -np.inf), value, np.nextafter(value, np.inf)], dtype)


def extremes(dtype):
    limits = np.finfo(dtype)
    tiny = limits.smallest_subnormal
    return np.array([-np.inf, limits.min, -tiny, 0, tiny, limits.max, np.inf, np.nan], dtype)


DISTINCT = {
    "infinities": np.array([-np.inf, 0, 1, np.inf, np.nan]),
    "only_infinities": np.array([-np.inf, np.inf, np.nan]),
    "infinity_and_missing": np.array([np.inf, np.nan]),
    "minus_infinity_and_missing": np.array([-np.inf, np.nan]),
    "float16_extremes": extremes(np.float16),
    "float32_extremes": extremes(np.float32),
    "float64_extremes": extremes(np.float64),
    "float32_subnormals": np.arange(-2, 3).astype(np.float32) * np.float32(1e-45),
    "float32_neighbours": neighbours(0.1, np.float32),
    "float64_neighbours": neighbours(0.1, np.float64),
    "int64_seconds": 1_700_000_000 + np.arange(2),
    "float64_seconds": 1_700_000_000 + np.arange(2.0),
    "int64_around_2**53": 2**53 + np.arange(-2, 3),
    "int64_around_-2**53": -(2**53) + np.arange(-2, 3),
    "int64_nanoseconds": 1_700_000_000 * 10**9 + np.arange(4),
    "float64_beyond_2**53": neighbours(2.0**60, np.float64),
    "int64_extremes": np.array([-(2**63), 1 - 2**63, -1, 0, 2**63 - 2, 2**63 - 1]),
    "uint64_extremes": np.array([0, 1, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1], np.uint64),
    "int32_extremes": np.array([-(2**31), 1 - 2**31, 2**31 - 2, 2**31 - 1], np.int32),
    "uint32_extremes": np.array([0, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1], np.uint32),
    "int8_extremes": np.array([-128, -127, 0, 126, 127], np.int8),
    "uint8_extremes": np.array([0, 127, 128, 254, 255], np.uint8),
}


@pytest.mark.parametrize("values", DISTINCT.values(), ids=DISTINCT)
def test_distinct_values_are_told_apart_before_and_after_saving(backend, values):
    model = fit_ranks(backend, values)
    predictions = model.predict(values[:, None])
    assert_allclose(predictions, np.arange(len(values)), atol=1e-6)
    assert_array_equal(reloaded(model).predict(values[:, None]), predictions)


def representable(numbers, dtype):
    """Those of the Python numbers that `dtype` holds exactly."""
    if np.dtype(dtype).kind == "f":
        with np.errstate(over="ignore"):
            return [number for number in numbers if float(dtype(number)) == number]
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return [int(number) for number in numbers if low <= number <= high and number == int(number)]


@pytest.mark.parametrize(
    "values",
    [
        np.array([-(2**62), -300, -1, 0, 1, 200, 2**24 + 1, 2**40]),
        np.array([2**60 - 1, 2**60, 2**60 + 1, 2**60 + 255, 2**60 + 256, 2**60 + 257]),
        np.array([2**63 - 1, 2**63, 2**63 + 1, 2**64 - 2049, 2**64 - 2048], np.uint64),
        np.array([-np.inf, -1e300, -(2.0**63), -0.5, 0, 0.25, 1, 255, 2.0**63, 1e300, np.inf]),
    ],
    ids=["int64", "int64_beyond_2**53", "uint64", "float64"],
)
def test_a_number_predicts_the_same_in_every_dtype_that_holds_it(backend, values):
    model, numbers = reloaded(fit_ranks(backend, values)), values.tolist()
    for kind, size in [*itertools.product("iu", "1248"), *itertools.product("f", "248")]:
        dtype = np.dtype(kind + size).type
        if held := representable(numbers, dtype):
            expected = [numbers.index(number) for number in held]
            found = model.predict(np.array(held, dtype)[:, None])
            assert_allclose(found, expected, atol=1e-6, err_msg=str(dtype))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.int64, np.int8])
def test_a_value_goes_left_exactly_when_it_is_at_most_the_threshold(backend, dtype):
    model = fit_ranks(backend, np.array([-7.3, -3.0, -1.0, 1.0, 1.2, 4.8, 9.1]))
    nodes = nodes_of(model)
    thresholds = np.sort(nodes.threshold[~nodes.is_leaf])
    if np.dtype(dtype).kind == "f":
        probes = np.concatenate([neighbours(threshold, dtype) for threshold in thresholds])
    else:
        probes = np.arange(-9, 10, dtype=dtype)
    expected = (probes.astype(float)[:, None] > thresholds).sum(axis=1)
    assert_allclose(model.predict(probes[:, None]), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_two_zeros_are_one_value(backend, dtype):
    zeros = np.array([-0.0, 0.0], dtype)
    assert nodes_of(fit_ranks(backend, zeros)).is_leaf.all()
    split_at_zero = fit_ranks(backend, np.array([-1, 1], dtype))
    assert_allclose(split_at_zero.predict(zeros[:, None]), [0, 0], atol=1e-6)


def test_every_kind_of_nan_is_missing(backend):
    bits = np.array([0x7FC00000, 0xFFC00000, 0x7F800001, 0xFFFFFFFF], np.uint32)
    model = fit_ranks(backend, np.array([-np.inf, 0, np.inf, -np.nan], np.float32))
    assert_allclose(model.predict(bits.view(np.float32)[:, None]), 3, atol=1e-6)


@pytest.mark.parametrize("larger", [0, 1], ids=["left", "right"])
def test_a_nan_first_seen_at_prediction_follows_the_child_with_more_rows(backend, larger):
    x = np.repeat([larger, 1 - larger], [70, 30]).astype(float)
    weights = np.where(x == larger, 1, 50)  # so the other child is the heavier
    model = regressor(backend, **MEANS).fit(x[:, None], x, weights)
    assert_allclose(model.predict([[np.nan]]), larger, atol=1e-6)


@pytest.mark.parametrize("larger", [0, 1], ids=["left", "right"])
def test_a_nan_follows_the_larger_child_of_a_node_that_saw_none(backend, larger):
    x = np.repeat([larger, 1 - larger, np.nan], [70, 30, 20])
    X = np.column_stack([np.isnan(x), x])
    weights = np.where(x == larger, 1, 50)
    model = regressor(backend, **MEANS).fit(X, np.nan_to_num(x, nan=100), weights)
    assert nodes_of(model).feature_index[0] == 0
    assert_allclose(model.predict([[0, np.nan]]), larger, atol=1e-4)


def test_a_split_on_being_missing_keeps_unseen_values_with_the_present_ones(backend):
    model = fit_ranks(backend, np.array([5.0, np.nan]))
    found = model.predict([[-np.inf], [0], [6], [np.inf], [np.nan]])
    assert_allclose(found, [0, 0, 0, 0, 1], atol=1e-6)


def assert_rare_flag_is_learned(backend, n_rows, n_flagged, flag, dtype):
    rng = np.random.default_rng(0)
    X, y = np.zeros((n_rows, 2), dtype), np.zeros(n_rows)
    X[:, 0] = rng.integers(0, 100, n_rows)
    flagged = rng.choice(n_rows, n_flagged, replace=False)
    X[flagged, 1], y[flagged] = flag, 1
    model = regressor(backend, **MEANS, max_depth=1).fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-6)


def test_a_flag_on_ten_of_two_million_rows_is_learned():
    assert_rare_flag_is_learned("numpy", 2_000_000, 10, 1, np.float32)


@pytest.mark.parametrize(
    ("flag", "dtype"),
    [(1, np.float32), (-1, np.float32), (np.inf, float), (np.nan, float), (1, bool), (-1, int)],
)
def test_a_flag_that_the_bin_sample_misses_is_learned(backend, monkeypatch, flag, dtype):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_ROWS", 16)
    assert_rare_flag_is_learned(backend, 4000, 2, flag, dtype)


def test_threads_that_have_nothing_to_sort_take_no_memory():
    X = np.random.default_rng(0).normal(size=(2**15, 33))
    tracemalloc.start()
    try:
        sampling.find_cuts(sampling.Sample(Table((X,)), True), {}, 256, np.zeros(33, bool), 64)
        assert tracemalloc.get_traced_memory()[1] < 4 * X.nbytes
    finally:
        tracemalloc.stop()


def bins_used(nodes, feature):
    """Among the values that are not missing."""
    return 1 + len(set(nodes.threshold[nodes.feature_index == feature]) - {math.inf})


@pytest.mark.parametrize("max_bin", [2, 3, 4])
def test_a_nan_that_the_bin_sample_misses_still_gets_one_of_the_bins(backend, monkeypatch, max_bin):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_ROWS", 64)
    X, y = base_data(4000, 1)
    X[1234], y[1234] = np.nan, 100
    model = regressor(backend, **MEANS, max_bin=max_bin).fit(X, y)
    assert bins_used(nodes_of(model), 0) == max_bin - 1
    assert_allclose(model.predict([[np.nan]]), 100, rtol=1e-6)
    route(model, X)


@pytest.mark.parametrize("max_bin", [2, 3, 7, 17])
def test_a_wide_table_trains_with_few_bins(backend, max_bin):
    X, y = base_data(5000, 200)
    X[::7, 1] = np.nan
    y += np.nan_to_num(X[:, 1], nan=3) / 2
    model = regressor(backend, n_estimators=4, max_depth=4, max_bin=max_bin).fit(X, y)
    assert model.score(X, y) > 0.55
    nodes = nodes_of(model)
    assert 2 <= bins_used(nodes, 0) <= max_bin
    assert bins_used(nodes, 1) <= max_bin - 1
    assert all(bins_used(nodes, feature) <= max_bin for feature in range(2, 200))


def test_bins_hold_equal_numbers_of_rows_however_skewed_the_values(backend):
    x = np.exp(5 * base_data(800, 1)[0])
    ranks = np.argsort(np.argsort(x[:, 0]))
    nodes = nodes_of(regressor(backend, **MEANS, max_bin=8).fit(x, ranks))
    assert_allclose(nodes.rows[nodes.is_leaf], np.full(8, 100), atol=2)


def test_a_frequent_value_leaves_the_other_bins_to_the_rest(backend):
    x = np.concatenate([np.zeros(5000), np.linspace(1, 2, 300)])
    model = regressor(backend, **MEANS, max_bin=8, max_depth=5).fit(x[:, None], x)
    assert bins_used(nodes_of(model), 0) >= 7


def test_the_last_of_70000_features_is_found(backend, request):
    skip_if_emulated(request)
    X = np.random.default_rng(0).integers(0, 4, (100, 70_000), np.int8)
    y = X[:, -1] >= 2
    model = regressor(backend, **MEANS, max_depth=2).fit(X, y)
    assert nodes_of(model).feature_index[0] == 69_999
    assert_allclose(model.predict(X), y, atol=1e-6)
