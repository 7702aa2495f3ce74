"""The same call after an interruption ends with the model of a fit that never stopped."""

import copy
import os
import pickle
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone

import gbgpu
from gbgpu.backends.workspace import Workspace
from gbgpu.training import checkpoints
from tests.dividing import FEW, MANY, assert_same_fit, cut, make_table, pick, ranker
from tests.helpers import ROOT, classifier, regressor

TABLE = make_table()
LONG = {"n_estimators": 8}
STOPS = {"n_estimators": 40, "learning_rate": 1.0, "early_stopping_rounds": 4}
CASES = {
    "sampling": (regressor(subsample=0.6, colsample_bynode=0.7, **LONG), {"X": FEW}),
    "stopping": (regressor(**STOPS), {"X": MANY, "sample_weight": "weight", "groups": "group"}),
    "huber": (regressor(loss="huber", monotone_constraints={0: 1}, **STOPS), {"offset": "c"}),
    "softmax": (classifier(class_weight={1: 2.0}, **LONG), {"X": MANY, "y": "grade"}),
    "curve": (classifier(eval_metric=["auc", "log_loss"], **STOPS), {"y": "name"}),
    "ranking": (ranker(**STOPS), {"y": "grade", "qid": "query"}),
}


class Interrupt:
    """A callback that notes the rounds, and presses Ctrl-C after one."""

    def __init__(self, at=None):
        self.at, self.rounds = at, []

    def __call__(self, state):
        self.rounds.append(state.round)
        if state.round == self.at:
            raise KeyboardInterrupt


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


def interrupt(estimator, path, at, **arguments):
    saving = copy.deepcopy(estimator).set_params(checkpoint=path, callbacks=[Interrupt(at)])
    with pytest.raises(KeyboardInterrupt):
        saving.fit(**arguments)


def resume(estimator, path, **arguments):
    """The model, and the rounds that ran."""
    watcher = Interrupt()
    saving = copy.deepcopy(estimator).set_params(checkpoint=path, callbacks=[watcher])
    return saving.fit(**arguments), watcher.rounds


@pytest.mark.parametrize("case", CASES)
def test_resuming_repeats_no_round(path, case):
    estimator, arguments = CASES[case][0], pick(TABLE, **CASES[case][1])
    expected, rounds = resume(estimator, None, **arguments)
    for at in (0, 2, rounds[-2]):
        interrupt(estimator, path, at, **arguments)
    for remaining in (rounds[-1:], []):
        found, ran = resume(estimator, path, **arguments)
        assert ran == remaining
        assert_same_fit(found, expected)


def test_resuming_on_another_backend(path, backend):
    estimator = regressor(n_estimators=3, early_stopping_rounds=3, subsample=0.7)
    arguments = pick(TABLE, MANY)
    interrupt(estimator, path, 0, **arguments)
    interrupt(clone(estimator).set_params(backend=backend, n_jobs=1), path, 1, **arguments)
    found, ran = resume(estimator, path, **arguments)
    assert ran == [2]
    assert_same_fit(found, estimator.fit(**arguments))


def test_resuming_a_warm_start_with_an_eval_set(path):
    arguments = pick(TABLE, MANY) | {"eval_set": [tuple(pick(make_table(seed=1), MANY).values())]}
    first = regressor(warm_start=True).fit(**arguments).set_params(**STOPS)
    interrupt(first, path, 3, **arguments)
    found, ran = resume(first, path, **arguments)
    assert ran[0] == 4
    with pytest.raises(ValueError, match="another warm_start"):
        resume(clone(first), path, **arguments)
    assert_same_fit(found, first.fit(**arguments))


@pytest.mark.parametrize("library", ["pandas", "polars", "streamed"])
def test_resuming_from_equal_data(path, library):
    def arguments():
        given = pick(make_table(), MANY, "name")
        if library == "polars":
            given["X"] = pytest.importorskip("polars").from_pandas(given["X"])
        if library == "streamed":
            return {"X": gbgpu.Dataset.from_batches(lambda: cut(given, [100, 400]))}
        return given

    interrupt(classifier(), path, 0, **arguments())
    found, ran = resume(classifier(), path, **arguments())
    assert ran == [1]
    assert_same_fit(found, classifier().fit(**pick(TABLE, MANY, "name")))


def test_a_fit_that_a_callback_stopped_stays_stopped(path):
    estimator = regressor(checkpoint=path, callbacks=[lambda state: state.round == 2], **LONG)
    found, ran = resume(estimator.fit(**pick(TABLE)), path, **pick(TABLE))
    assert ran == []
    assert_same_fit(found, estimator)


@pytest.mark.parametrize("step", ["start_trees", "partition", "add_trees", "read_trees"])
def test_an_interrupt_inside_a_round_or_a_write(path, monkeypatch, step):
    estimator, calls, original = regressor(**LONG), iter(range(1000)), getattr(Workspace, step)

    def interrupted(workspace):
        result = original(workspace)
        if next(calls) == 2:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(checkpoints, "MIN_SECONDS", 0.0)
    monkeypatch.setattr(checkpoints, "WAIT_FACTOR", 0.0)
    monkeypatch.setattr(Workspace, step, interrupted)
    interrupt(estimator, path, None, **pick(TABLE))
    assert_same_fit(resume(estimator, path, **pick(TABLE))[0], estimator.fit(**pick(TABLE)))


# Forks a fit for each line that it reads, so that a kill costs no new interpreter.
FORKER = """
import copy, os, pickle, sys, time
from gbgpu.training import checkpoints

checkpoints.MIN_SECONDS = checkpoints.WAIT_FACTOR = 0.0
with open("fits.pickle", "rb") as file:
    fits = pickle.load(file)
for estimator, arguments in fits.values():
    copy.deepcopy(estimator).fit(**arguments)

def announce(state):
    if state.round == 1 + first.setdefault("round", state.round):
        os.write(started, b"x")

for line in sys.stdin:
    name, delay = line.split()
    (waiting, started), first = os.pipe(), {}
    if not (child := os.fork()):
        estimator, arguments = fits[name]
        estimator.set_params(checkpoint=name, callbacks=[announce]).fit(**arguments)
        os._exit(0)
    os.close(started)
    os.read(waiting, 1)
    time.sleep(float(delay))
    os.kill(child, 9)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_kills_at_random_moments(tmp_path):
    longer = {"n_estimators": 60, "learning_rate": 0.1, "n_jobs": 1}
    fits = {
        name: (clone(CASES[name][0]).set_params(**longer), pick(TABLE, **CASES[name][1]))
        for name in ("sampling", "stopping", "softmax")
    }
    warm = clone(fits["sampling"][0]).set_params(n_estimators=3, warm_start=True)
    fits["warm"] = warm.fit(**fits["sampling"][1]).set_params(**longer), fits["sampling"][1]
    (tmp_path / "fits.pickle").write_bytes(pickle.dumps(fits))
    moments = [f"{name} {random.uniform(0, 0.01)}\n" for name in fits for _ in range(4)]
    result = subprocess.run(
        [sys.executable, "-c", FORKER],
        input="".join(moments),
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert {"-9"} <= set(result.stdout.split()) <= {"-9", "0"}, result.stderr
    for name, (estimator, arguments) in fits.items():
        found, ran = resume(estimator, tmp_path / name, **arguments)
        expected, rounds = resume(estimator, None, **arguments)
        assert len(ran) < len(rounds)
        assert_same_fit(found, expected)


def assert_refused(path, message, estimator, arguments):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        resume(estimator, path, **arguments)
    assert path.read_bytes() == before


@pytest.mark.parametrize("column", ["a", "few", "y", "weight", "offset", "group", "order", "eval"])
def test_other_data_is_refused(path, column):
    def arguments(table, evaluated):
        roles = {"sample_weight": "weight", "offset": "offset", "groups": "group"}
        return pick(table, FEW, **roles) | {
            "eval_set": [gbgpu.Dataset(**pick(evaluated, FEW, **roles))]
        }

    interrupt(regressor(), path, 0, **arguments(TABLE, TABLE))
    changed = TABLE[::-1] if column == "order" else TABLE.copy()
    if column in TABLE:
        row = TABLE.index[TABLE.weight > 0][-1]
        changed.loc[row, column] = TABLE[column][TABLE[column] != TABLE[column][row]].iloc[0]
    other = arguments(changed, TABLE[1:] if column == "eval" else TABLE)
    assert_refused(path, "other data", regressor(), other)


@pytest.mark.parametrize(
    "change",
    [{"n_estimators": 3}, {"random_state": 1}, {"max_bin": 9}, {"loss": "huber"}, {"max_depth": 2}],
)
def test_other_parameters_are_refused(path, change):
    interrupt(regressor(), path, 0, **pick(TABLE))
    assert_refused(path, f"another {next(iter(change))}", regressor(**change), pick(TABLE))


def test_a_file_that_is_no_checkpoint_is_refused(path):
    regressor().fit(**pick(TABLE)).save(path)
    assert_refused(path, "not a usable checkpoint", regressor(), pick(TABLE))
    with path.open("wb") as file:
        np.savez(file, header=np.arange(3))
    assert_refused(path, "not a usable checkpoint", regressor(), pick(TABLE))
    path.write_bytes(b"")
    assert_refused(path, "not a usable checkpoint", regressor(), pick(TABLE))


def test_a_large_file_that_is_no_checkpoint_is_not_read(path):
    """It may be the training data, named by mistake."""
    with path.open("wb") as file:
        file.truncate(2**27)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="not a usable checkpoint"):
            regressor(checkpoint=path).fit(**pick(TABLE))
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def test_damage_is_refused_wherever_it_is(path):
    arguments = pick(TABLE[:50])
    interrupt(regressor(), path, 0, **arguments)
    whole = path.read_bytes()
    for place in np.linspace(0, len(whole) - 1, 150).astype(int):
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (flipped, whole[:place]):
            path.write_bytes(damaged)
            assert_refused(path, "not a usable checkpoint", regressor(), arguments)


def test_a_path_that_cannot_be_written_is_refused_before_training(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path / "absent" / "fit", tmp_path / "file" / "fit", tmp_path):
        watcher = Interrupt()
        with pytest.raises(ValueError, match="checkpoint="):
            regressor(checkpoint=path, callbacks=[watcher]).fit(**pick(TABLE))
        assert watcher.rounds == []


def test_a_fit_that_cannot_be_repeated_is_refused(path):
    with pytest.raises(ValueError, match="integer random_state"):
        regressor(checkpoint=path, random_state=None).fit(**pick(TABLE))


def test_trees_after_the_best_round_leave_no_trace(path):
    # Only those split on the time, which float32 cannot hold, and a model file notes such splits.
    flag, odd = np.arange(40) // 20, np.arange(40) % 2
    X = np.column_stack([flag, 1.7e9 + odd])
    arguments = {"X": X, "y": 10.0 * flag + odd, "eval_set": [(X, 10.0 * flag + 0.5)]}
    estimator = regressor(max_depth=1, reg_lambda=0.0, **STOPS)
    interrupt(estimator, path, 2, **arguments)
    assert_same_fit(resume(estimator, path, **arguments)[0], estimator.fit(**arguments))
    assert estimator.n_estimators_ == 1
