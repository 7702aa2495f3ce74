"""The model file's binary form, read and written here from its description in the docs."""

import json
from dataclasses import replace

import numpy as np
import pytest
import xxhash
from numpy.testing import assert_array_equal

import gbgpu
from gbgpu.formats import model_file
from tests.helpers import regressor, saved
from tests.model_kinds import KINDS, fitted
from tests.test_model_file import (
    DAMAGE,
    ODD_VALUES,
    STORED,
    assert_refused_or_usable,
    edited,
    fit_model,
    places,
)

SIGNATURE = b"\x89gbgpu\r\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gbgpu"


@pytest.fixture(scope="module")
def content():
    return model_file.encode(fit_model()._model, binary=True)


def sealed(body):
    return SIGNATURE + xxhash.xxh3_128_digest(body) + body


def parts(content):
    return content[24:].split(b"\n", 1)


def with_array(content, key, array):
    line, data = parts(content)
    place = {"type": array.dtype.name, "start": len(data), "length": len(array)}
    return sealed(edited(line, ["trees", key], place) + b"\n" + data + array.tobytes())


def document_of(content):
    line, data = parts(content)
    document = json.loads(line)
    for key, at in document["trees"].items():
        if isinstance(at, dict):
            assert (24 + len(line) + 1) % 8 == at["start"] % 8 == 0
            items = np.frombuffer(data, at["type"], at["length"], at["start"]).tolist()
            document["trees"][key] = [str(each) if np.isinf(each) else each for each in items]
    return document


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_is_the_same_document_as_in_json(path, kind):
    model = fitted(kind)[0]
    model.save(path)
    content = path.read_bytes()
    assert content == sealed(content[24:])
    assert document_of(content) == json.loads(saved(model))
    loaded = gbgpu.load(path)
    assert saved(loaded) == saved(model)
    loaded.save(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("file", sorted(STORED.glob("*/*.model.json")), ids=lambda file: file.stem)
def test_the_trees_of_released_files_pass_through_it_whole(path, file):
    gbgpu.load(file).save(path)
    assert json.loads(saved(gbgpu.load(path)))["trees"] == json.loads(file.read_bytes())["trees"]


def test_a_released_binary_file_holds_the_model_of_its_json_twin():
    """Never write this file again: it stands for the ones that users hold."""
    binary, text = (STORED / f"version_1/table.model.{suffix}" for suffix in ("gbgpu", "json"))
    assert saved(gbgpu.load(binary)) == saved(gbgpu.load(text))


@pytest.mark.parametrize("X", [[-np.inf, np.inf, np.nan], [2**60, 2**60 + 1, 2**60 + 2], [1, 1, 1]])
def test_infinite_exact_and_absent_thresholds_are_kept(path, X):
    X = np.array(X)[:, None]
    model = regressor(reg_lambda=0.0).fit(X, [0, 1, 5])
    model.save(path)
    assert saved(gbgpu.load(path)) == saved(model)
    assert_array_equal(gbgpu.load(path).predict(X), model.predict(X))


@pytest.mark.parametrize("bits", [8, 16, 32])
def test_integers_take_the_narrowest_type(bits):
    model = fit_model()._model
    for largest, name in ((2 ** (bits - 1) - 1, f"int{bits}"), (2 ** (bits - 1), f"int{2 * bits}")):
        forest = replace(model.forest, rows=np.full_like(model.forest.rows, largest))
        content = model_file.encode(replace(model, forest=forest), binary=True)
        assert json.loads(parts(content)[0])["trees"]["rows"]["type"] == name
        assert_array_equal(model_file.decode(content).forest.rows, forest.rows)


@pytest.mark.parametrize("binary", [False, True])
def test_a_model_that_could_not_be_loaded_is_not_written(binary):
    model = fit_model()._model
    forest = replace(model.forest, gain=model.forest.gain + np.inf)
    with pytest.raises(ValueError, match="'gain' has an infinite"):
        model_file.encode(replace(model, forest=forest), binary=binary)


def test_load_goes_by_the_content_and_not_the_name(path, content):
    text, other = saved(fit_model()), path.with_suffix(".json")
    path.write_bytes(text)
    other.write_bytes(content)
    assert saved(gbgpu.load(path)) == saved(gbgpu.load(other)) == text


def test_a_cut_lengthened_or_changed_file_is_refused(path, content):
    for at in range(0, len(content), 23):
        changed = content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
        for damaged in (content[:at], changed, content + bytes(at + 1)):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"model\.gbgpu .*(damaged|JSON)"):
                gbgpu.load(path)


ARRAY_DAMAGE = {
    name: (place[1], place[2], value, message)
    for name, (place, value, message) in DAMAGE.items()
    if place[0] == "trees" and len(place) == 3 and type(value) in (int, float)
    if abs(value) < 2**63 or value == 1e308
    if name != "numeric_direction"
} | {
    "nan_leaf": ("value", 0, np.nan, "NaN"),
    "infinite_cover": ("cover", 0, np.inf, "infinite"),
    "nan_threshold": ("threshold", 0, np.nan, "threshold"),
    "numeric_direction": ("missing_left", 0, 2, "no bool"),
}


@pytest.mark.parametrize(("key", "at", "value", "message"), ARRAY_DAMAGE.values(), ids=ARRAY_DAMAGE)
def test_a_bad_array_with_a_good_checksum_is_refused(path, content, key, at, value, message):
    items = document_of(content)["trees"][key]
    items[at] = value
    array = np.array(items, float if key == "threshold" else None)
    path.write_bytes(with_array(content, key, array))
    with pytest.raises(ValueError, match=f"not a usable gbgpu model: .*{message}"):
        gbgpu.load(path)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (["left", "start"], -8, "not inside"),
        (["left", "start"], 2**64, "not inside"),
        (["left", "length"], -1, "not inside"),
        (["left", "length"], 2**61, "not inside"),
        (["left", "type"], "object", "cannot be of type"),
        (["left", "type"], "bool", "no bool"),
        (["threshold", "type"], "int64", "threshold"),
    ],
)
def test_a_bad_reference_to_an_array_is_refused(path, content, place, value, message):
    line, data = parts(content)
    path.write_bytes(sealed(edited(line, ["trees", *place], value) + b"\n" + data))
    with pytest.raises(ValueError, match=message):
        gbgpu.load(path)


@pytest.mark.parametrize("keys", [["left", "rows", "cover", "value"], ["unknown", "unused"]])
def test_arrays_that_are_together_larger_than_the_file_are_refused(path, content, keys):
    """By sharing their bytes, they could take far more memory and time than its size allows."""
    line, data = parts(content)
    document = json.loads(line)
    for key in keys:
        document["trees"][key] = {"type": "int8", "start": 0, "length": len(data)}
    path.write_bytes(sealed(json.dumps(document).encode() + b"\n" + data))
    with pytest.raises(ValueError, match="share"):
        gbgpu.load(path)


@pytest.mark.parametrize(
    ("body", "message"),
    [(b"{}", "no end"), (b"[]\n", "object"), (b"[" * 99 + b"\n", "nested"), (b"\n", "JSON")],
)
def test_a_bad_line_of_json_is_refused(path, body, message):
    path.write_bytes(sealed(body))
    with pytest.raises(ValueError, match=message):
        gbgpu.load(path)


def test_any_value_in_the_trees_is_refused_or_usable(path, content):
    line, data = parts(content)
    trees = json.loads(line)["trees"]
    for place in places(trees, ("trees",)):
        for value in [*ODD_VALUES, trees["left"], trees["gain"], trees["missing_left"]]:
            path.write_bytes(sealed(edited(line, place, value) + b"\n" + data))
            assert_refused_or_usable(path)


def test_random_bytes_with_a_good_checksum_are_refused_or_usable(path, content):
    rng, (line, data) = np.random.default_rng(0), parts(content)
    for _ in range(400):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(len(data))] = rng.choice([0, 1, 2, 127, 128, 255])
        path.write_bytes(sealed(line + b"\n" + damaged.tobytes()))
        assert_refused_or_usable(path)
