"""Saving, loading and pickling, and files that are damaged."""

import copy
import errno
import json
import os
import pickle
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gbgpu
from gbgpu.formats import reading
from tests.helpers import base_data, classifier, regressor, reloaded, saved, to_classes
from tests.model_kinds import KINDS, fitted, linked

STORED = Path(__file__).parent / "stored_models"


def awkward_data():
    X, y = base_data(150)
    X[::4, 1], X[1::4, 1], X[2::4, 1] = np.nan, np.inf, -np.inf
    return X, y + np.tile([4, -3, 2, 0], 38)[:150]


def fit_model(backend="numpy", n_classes=3, **params):
    X, y = awkward_data()
    if n_classes:
        return classifier(backend, **params).fit(X, to_classes(y, n_classes))
    return regressor(backend, **params).fit(X, y)


def table_rows():
    """A number, strings, an offset, numbers as categories and a date, each of which matters."""
    rng = np.random.default_rng(0)
    picks = rng.integers([2, 11, 2, 3, 2], size=(300, 5))
    rows = [[a, f"c{b}", c, d / 2, np.datetime64(e, "D")] for a, b, c, d, e in picks.tolist()]
    return np.array(rows, object), (picks % 2) @ [1, 16, 0, 4, 2]


@pytest.fixture(scope="module")
def table_content():
    model = regressor(n_estimators=1, max_depth=4, categorical_features=[3], offset_column=2)
    return saved(model.fit(*table_rows()))


@pytest.fixture(params=["content", "table_content"])
def any_content(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture(scope="module")
def content():
    return saved(fit_model())


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_saved_pickled_or_copied_model_is_the_same_model(backend, n_classes):
    X, _ = awkward_data()
    model = fit_model(backend, n_classes, max_leaves=6, reg_lambda=0.3, random_state=2**62 + 1)
    for twin in (reloaded(model), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert type(twin) is type(model)
        assert twin.get_params() == model.get_params()
        assert (twin.n_estimators_, twin.learning_rate_, twin.n_features_in_) == (2, 0.5, 3)
        assert saved(twin) == saved(model)
        assert_array_equal(twin.predict_raw(X), model.predict_raw(X))
        assert_array_equal(twin.predict(X), model.predict(X))


def test_a_model_without_splits_can_be_loaded(backend):
    assert reloaded(regressor(backend).fit([[1.0]], [2.5])).predict([[0.0]]).tolist() == [2.5]


def test_an_unfitted_estimator_can_be_pickled():
    assert pickle.loads(pickle.dumps(regressor(max_bin=7))).max_bin == 7


def test_the_file_is_strict_json_even_with_infinite_thresholds():
    model = regressor(reg_lambda=0.0).fit([[-np.inf], [np.inf], [np.nan]], [0, 1, 5])
    document = json.loads(saved(model).decode("utf-8"), parse_constant=pytest.fail)
    assert "inf" in document["trees"]["threshold"]


def test_the_file_holds_nothing_about_the_run(backend, content):
    assert saved(fit_model(backend, n_jobs=3)) == content
    for word in (b"backend", b"n_jobs", b"numpy", b"cuda", b"tim"):
        assert word not in content.replace(b"estimator", b"")


def test_load_takes_the_running_parameters(path, content):
    path.write_bytes(content)
    assert (gbgpu.load(path).backend, gbgpu.load(path).n_jobs) == ("auto", None)
    model = gbgpu.load(str(path), backend="numpy", n_jobs=2)
    assert (model.backend, model.n_jobs) == ("numpy", 2)
    with pytest.raises(ValueError, match=r"^backend must"):
        gbgpu.load(path, backend="gpu")


def test_loading_an_absent_file_names_it(path):
    with pytest.raises(FileNotFoundError, match=r"model\.json"):
        gbgpu.load(path)


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(monkeypatch, path, content, step, error):
    def fail(*arguments):
        raise error

    path.write_bytes(content)
    model = fit_model(n_classes=0)
    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setattr(os, step, fail)
        model.save(path)
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["absent/model.json", "folder", "file/model.json"])
def test_saving_to_an_impossible_place_names_it(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=name):
        fit_model().save(tmp_path / name)


def test_saving_follows_a_link_and_keeps_permissions(path, content):
    path.write_text("old")
    path.chmod(0o600)
    link = path.with_name("latest.json")
    link.symlink_to(path)
    fit_model().save(link)
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (content, 0o600)


def test_a_truncated_file_is_refused(path, content):
    for length in [*range(0, len(content) - 2, 37), len(content) - 2]:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"model\.json .*JSON"):
            gbgpu.load(path)


@pytest.mark.parametrize(
    "text",
    [b"[]", b"null", b'{"learner": {}}', b"\xff\xfe\x00", pickle.dumps(1), b"[" * 100_000],
    ids=["list", "null", "other_json", "binary", "pickle", "nested"],
)
def test_another_kind_of_file_is_refused(path, text):
    path.write_bytes(text)
    with pytest.raises(ValueError, match="not a usable gbgpu model"):
        gbgpu.load(path)


REMOVED = object()


def edited(content, place, value):
    document = parent = json.loads(content)
    for key in place[:-1]:
        parent = parent[key]
    if value is REMOVED:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value
    return json.dumps(document).encode()


DAMAGE = {
    "newer_version": (["version"], 2, "newer gbgpu"),
    "no_version": (["version"], REMOVED, "version"),
    "child_past_the_end": (["trees", "left", 0], 10**6, "child index is out of range"),
    "child_in_the_next_tree": (["trees", "left", 0], 15, "child index is out of range"),
    "child_overflows": (["trees", "left", 0], 2**63 - 1, "child index is out of range"),
    "child_beyond_64_bits": (["trees", "left", 0], 2**64, "'left'.*too large"),
    "negative_child": (["trees", "left", -1], -2, "child index is out of range"),
    "fractional_child": (["trees", "left", 0], 1.5, "'left'"),
    "boolean_child": (["trees", "left", 0], True, "'left'.*no int"),
    "boolean_gain": (["trees", "gain", 0], True, "'gain'.*no float"),
    "numeric_direction": (["trees", "missing_left", 0], 1, "'missing_left'.*no bool"),
    "gain_beyond_floats": (["trees", "gain", 0], 10**400, "'gain'.*too large"),
    "own_child": (["trees", "left", 0], 0, "cycle"),
    "cycle": (["trees", "left", 1], 0, "cycle"),
    "shared_child": (["trees", "left", 0], 2, "parent"),
    "feature_past_the_end": (["trees", "feature", 0], 3, "feature is out of range"),
    "negative_feature": (["trees", "feature", 0], -1, "feature is out of range"),
    "output_past_the_end": (["trees", "output", 0], 3, "output is out of range"),
    "wrong_tree_size": (["trees", "n_nodes", 0], 1000, "n_nodes"),
    "nan_leaf": (["trees", "value", 0], float("nan"), "NaN"),
    "lost_leaf": (["trees", "value", 0], REMOVED, "'value'"),
    "nan_threshold": (["trees", "threshold", 0], "nan", "threshold"),
    "lost_score": (["init_score", 0], REMOVED, "init_score"),
    "no_features": (["input", "n_features"], 0, "n_features"),
    "too_few_names": (["input", "names"], ["a"], "names"),
    "repeated_class": (["classes", "values", 0], 1, "classes"),
    "other_estimator": (["estimator"], "GBRegressor", "classes"),
    "unknown_estimator": (["estimator"], "Forest", "Forest"),
    "bad_parameter": (["params", "max_bin"], 1, "max_bin"),
    "unknown_parameter": (["params", "colour"], 1, "colour"),
    "running_parameter": (["params", "backend"], "cuda", "backend"),
    "unknown_link": (["link"], "probit", "link"),
    "link_of_numbers": (["link"], "sorted", "link"),
    "wide_leaves": (["trees", "leaf_width"], 3, "'value'"),
    "no_leaf_width": (["trees", "leaf_width"], 0, "no value"),
    "overflowing_leaf": (["trees", "value", 0], 1e308, "beyond"),
    "overflowing_score": (["init_score", 0], -1e308, "beyond"),
    "statistic_of_numbers": (["trees", "statistic", 0], 0, "statistic"),
    "fragile_past_the_end": (["fragile_columns"], [3], "fragile"),
    "odd_pair": (["params", "class_weight"], {"pairs": [[[], 1]]}, "pairs"),
    "odd_weight": (["params", "class_weight"], {"pairs": [[0, "a"]]}, "class_weight"),
}


@pytest.mark.parametrize(("place", "value", "message"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_refused_with_its_cause(path, content, place, value, message):
    path.write_bytes(edited(content, place, value))
    with pytest.raises(ValueError, match=f"not a usable gbgpu model: .*{message}"):
        gbgpu.load(path)


STRINGS, NUMBERS, DATES = (["input", "special", index] for index in range(3))
TABLE_DAMAGE = {
    "unsorted_categories": ([*STRINGS, "categories", 0], "z", "increasing"),
    "repeated_category": ([*NUMBERS, "categories", 1], 0.0, "increasing"),
    "mixed_categories": ([*STRINGS, "categories", 0], 1, "all strings or all numbers"),
    "null_category": ([*NUMBERS, "categories", 0], None, "all strings or all numbers"),
    "lost_categories": ([*STRINGS, "categories"], ["a"], "a bit for each"),
    "unknown_kind": ([*DATES, "kind"], "colour", "colour"),
    "unknown_unit": ([*DATES, "unit"], "days", "unit"),
    "no_unit": ([*DATES, "unit"], REMOVED, "unit"),
    "column_past_the_end": ([*DATES, "column"], 5, "out of range"),
    "repeated_column": ([*DATES, "column"], 1, "repeated"),
    "set_on_numbers": (STRINGS, REMOVED, "does not suit"),
    "threshold_on_categories": (["trees", "set_index", 0], -1, "does not suit"),
    "set_past_the_end": (["trees", "set_index", 0], 99, "set index"),
    "negative_set": (["trees", "set_index", 0], -2, "set index"),
    "no_sets": (["trees", "sets"], [], "set index"),
    "short_set": (["trees", "sets", 0], "", "a bit for each"),
    "long_set": (["trees", "sets", 0], "AAAAAAAA", "a bit for each"),
    "member_past_the_end": (["trees", "sets", 0], "//8=", "a bit for each"),
    "set_of_numbers": (["trees", "sets", 0], 1, "base64"),
    "set_not_base64": (["trees", "sets", 0], "面积", "base64"),
    "split_on_the_offset": (["trees", "feature", 0], 2, "offset column"),
    "offset_past_the_end": (["input", "offset_columns", 0], 5, "out of range"),
    "categorical_offset": (["input", "offset_columns", 0], 1, "repeated"),
    "offset_from_two_places": (["needs_offset"], True, "offset"),
    "statistic_of_few": (["trees", "statistic", 0], 0, "few categories"),
    "many_as_few": ([*NUMBERS, "categories"], list(range(256)), "'many'"),
    "more_categories_than_bins": (["params", "max_bin"], 4, "max_bin"),
    "strings_as_codes": ([*STRINGS, "coded"], True, "codes"),
    "split_on_nothing": (DATES, {"column": 4, "kind": "empty"}, "empty"),
    "backward_range": (DATES, {"column": 4, "kind": "number", "missing": [1, 0]}, "range"),
}


@pytest.mark.parametrize(("place", "value", "message"), TABLE_DAMAGE.values(), ids=TABLE_DAMAGE)
def test_damage_to_special_columns_is_refused(path, table_content, place, value, message):
    path.write_bytes(edited(table_content, place, value))
    with pytest.raises(ValueError, match=f"not a usable gbgpu model: .*{message}"):
        gbgpu.load(path)


def test_a_damaged_pickle_is_refused():
    damaged = pickle.dumps(fit_model()).replace(b'"leaf_width":1', b'"leaf_width":3')
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(damaged)


def test_a_pickle_that_holds_json_is_read_and_checked(content):
    model, twin, X = fit_model(), gbgpu.GBClassifier(), awkward_data()[0]
    twin.__setstate__(model.__getstate__() | {"_model": content})
    assert_array_equal(twin.predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match="cycle"):
        twin.__setstate__({"_model": content.replace(b'"left":[1,', b'"left":[0,')})


def assert_refused_or_usable(path):
    try:
        model = gbgpu.load(path, backend="numpy")
    except ValueError as error:
        assert "not a usable gbgpu model" in str(error)
        return
    schema = model._model.schema
    X = np.resize(awkward_data()[0], (9, model.n_features_in_)).astype(object)
    for column, feature in schema.special.items():
        known = np.array([*feature.categories[-8:], None], object)
        X[:, column] = 0 if column in schema.offset_columns else np.resize(known, 9)
    assert not np.isnan(model.predict_raw(X, offset=None if schema.offset_columns else 0)).any()
    assert saved(reloaded(model)) == saved(model)


def places(value, place=()):
    """Every key of a JSON document, and the ends of every list."""
    if place:
        yield place
    if isinstance(value, dict | list) and value:
        for key in value if isinstance(value, dict) else (0, -1):
            yield from places(value[key], (*place, key))


ODD_VALUES = [REMOVED, None, True, -1, 0, 2, 2**63, 10**400, 0.5, 1e308, "inf", [], [[]], {}]


def test_any_value_in_any_place_is_refused_or_usable(path, any_content):
    for place in places(json.loads(any_content)):
        for value in ODD_VALUES:
            path.write_bytes(edited(any_content, place, value))
            assert_refused_or_usable(path)


def test_random_damage_is_refused_or_usable(path, any_content):
    rng = np.random.default_rng(0)
    symbols = np.frombuffer(b'0123456789-e.,"]}\x00\xff', np.uint8)
    for _ in range(400):
        damaged = np.frombuffer(any_content, np.uint8).copy()
        at = rng.integers(len(damaged), size=rng.integers(1, 3))
        damaged[at] = rng.choice(symbols, len(at))
        path.write_bytes(damaged.tobytes())
        assert_refused_or_usable(path)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_loads_and_withstands_damage(path, kind):
    content, rng = saved(fitted(kind)[0]), np.random.default_rng(KINDS.index(kind))
    assert saved(reloaded(fitted(kind)[0])) == content
    found = [place for place in places(json.loads(content)) if place[0] != "params"]
    for index, which in rng.integers([len(found), len(ODD_VALUES)], size=(40, 2)):
        path.write_bytes(edited(content, found[index], ODD_VALUES[which]))
        assert_refused_or_usable(path)


def test_an_absent_parameter_takes_its_default(path, content):
    path.write_bytes(edited(content, ["params"], {"max_depth": 3}))
    model, X = gbgpu.load(path), awkward_data()[0]
    assert model.get_params() == gbgpu.GBClassifier(max_depth=3).get_params()
    assert_array_equal(model.predict_proba(X), fit_model().predict_proba(X))


def test_a_saved_file_does_not_need_the_slow_parser(monkeypatch, path, any_content):
    path.write_bytes(any_content)
    monkeypatch.setattr(json, "loads", pytest.fail)
    assert saved(gbgpu.load(path)) == any_content


def test_a_file_that_another_program_wrote_is_read(path, content):
    document = json.loads(content)
    document["note"] = document["trees"]["note"] = {"by": [1, "other"]}
    path.write_text(json.dumps(document, indent=1, sort_keys=True), encoding="utf-8")
    assert json.loads(saved(gbgpu.load(path))) == json.loads(content)


def test_a_repeated_array_is_refused(path, content):
    path.write_bytes(content.replace(b'"left":', b'"left":[-1],"left":'))
    with pytest.raises(ValueError, match="repeats a key"):
        gbgpu.load(path)


def test_a_repeated_key_is_refused(path, content):
    path.write_bytes(content.replace(b'"link":', b'"link":"log","link":'))
    with pytest.raises(ValueError, match="repeats a key"):
        gbgpu.load(path)


@pytest.mark.parametrize("chunk_bytes", [1, 3, 2**20])
def test_brackets_in_strings_are_not_nesting(monkeypatch, chunk_bytes):
    monkeypatch.setattr(reading, "_CHUNK_BYTES", chunk_bytes)
    texts = ["[" * 20, '"' + "{" * 20, "\\", "[" * 20, '\\"' + "[" * 20, "]" * 20]
    assert reading.parse_json(json.dumps(texts).encode()) == texts
    with pytest.raises(ValueError, match="nested"):
        reading.parse_json(json.dumps([*texts, json.loads("[" * 16 + "]" * 16)]).encode())


@pytest.mark.parametrize(
    ("unit", "size", "message"),
    [(b"", 2**30 + 1, "max_bytes"), (b"[", 2**24, "nested"), (b"[]", 2**24 + 2, "lists")],
    ids=["size", "nesting", "containers"],
)
def test_a_file_past_a_limit_is_refused_quickly_in_little_memory(path, unit, size, message):
    path.write_bytes(unit * (size // len(unit)) if unit else b"")
    os.truncate(path, size)
    tracemalloc.start()
    try:
        start = time.process_time()
        with pytest.raises(ValueError, match=message):
            gbgpu.load(path)
        assert time.process_time() - start < 3
        assert tracemalloc.get_traced_memory()[1] < (2**26 if unit else 2**20)
    finally:
        tracemalloc.stop()


def test_the_limit_of_size_can_be_moved(path, content):
    path.write_bytes(content)
    assert gbgpu.load(path, max_bytes=len(content)).n_estimators_ == 2
    with pytest.raises(ValueError, match="max_bytes"):
        gbgpu.load(path, max_bytes=len(content) - 1)


@pytest.mark.parametrize("file", sorted(STORED.glob("*/*.model.json")), ids=lambda file: file.stem)
def test_files_of_released_versions_still_predict_the_same(file):
    """Never write these files again: they stand for the ones that users hold."""
    model = gbgpu.load(file, backend="numpy")
    case = json.loads(file.with_name(file.name.replace(".model", ".expected")).read_bytes())
    X = np.array(case["rows"], object)
    for column in case["dates"]:
        X[:, column] = [np.datetime64(day) if day else None for day in X[:, column]]
    assert_allclose(linked(model, X, offset=case["offset"]), case["predictions"], rtol=1e-12)
