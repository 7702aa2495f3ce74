"""A service predicts one row at a time. Each answer must be that row's in a batch."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gbgpu import GBClassifier, GBRegressor

TREES = {"n_estimators": 12, "learning_rate": 0.3, "max_depth": 4}


def table(seed=0):
    X = np.random.default_rng(seed).normal(size=(300, 5)) * 4
    X[::7, 1] = np.nan
    return X, X[:, 0] * X[:, 2] + np.isnan(X[:, 1])


def one_by_one(predict, X):
    return np.concatenate([predict(X[i : i + 1]) for i in range(len(X))])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_method_gives_a_row_what_a_batch_does(backend, n_classes):
    X, y = table()
    model = GBClassifier(**TREES, backend=backend).fit(X, np.digitize(y, [0, 5][: n_classes - 1]))
    for method in (model.predict_proba, model.predict_raw, model.predict, model.apply) * 2:
        assert_array_equal(one_by_one(method, X[:8]), method(X[:8]))


def test_rows_of_any_type_and_layout_can_alternate():
    X, y = table()
    model = GBRegressor(**TREES, backend="numpy").fit(X, np.column_stack([y, -y]))
    X = np.nan_to_num(X[:20]).round()
    unaligned = np.ndarray(X.shape, X.dtype, bytearray(X.nbytes + 1), 1)
    unaligned[...] = X
    forms = [X, np.asfortranarray(X), unaligned, *(X.astype(each) for each in ("f4", "i2", ">f8"))]
    for i, expected in enumerate(model.predict(X)):
        for form in forms:
            assert_array_equal(model.predict(form[i : i + 1])[0], expected)


def test_later_rows_still_get_their_offsets_and_checks():
    X, y = table()
    model = GBRegressor(**TREES, backend="numpy").fit(X, y)
    one_by_one(model.predict, X[:4])
    assert_array_equal(model.predict(X[:1], offset=[2.0]), model.predict(X, offset=2.0)[:1])
    with pytest.raises(ValueError, match="features"):
        model.predict(X[:1, :4])
    with pytest.raises(ValueError, match="backend"):
        model.set_params(backend="tpu").predict(X[:1])


def test_a_refit_or_a_copy_answers_for_itself():
    X, y = table()
    model = GBRegressor(**TREES, backend="numpy").fit(X, y)
    before = one_by_one(model.predict, X[:4])
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(one_by_one(model.fit(*table(1)).predict, X[:4]), model.predict(X[:4]))
    assert_array_equal(one_by_one(copy.predict, X[:4]), before)


def test_threads_never_get_one_anothers_answers():
    X, y = table()
    model = GBRegressor(**TREES | {"n_estimators": 200}, backend="numpy").fit(X, y)
    expected = model.predict(X)

    def serve(seed):
        generator = np.random.default_rng(seed)
        for size in generator.choice([1, 1, 1, 3, 40], 400):
            rows = generator.integers(len(X), size=size)
            assert_array_equal(model.predict(X[rows]), expected[rows])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))
