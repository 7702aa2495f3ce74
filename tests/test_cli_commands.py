"""`gbgpu train`, `predict`, `evaluate`, `explain` and `bench`, against the library itself."""

import csv
import gzip
import io
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file

import gbgpu
from gbgpu.cli import run, train
from gbgpu.cli.estimator_flags import flag_of, read_flags
from gbgpu.cli.files import cells
from gbgpu.params import FIELDS
from tests.helpers import classifier, regressor, run_python, saved

N_ROWS = 600
RANDOM = np.random.default_rng(0)
X = pa.table(
    {
        "a": RANDOM.normal(size=N_ROWS),
        "b": RANDOM.normal(size=N_ROWS),
        "city": RANDOM.choice(["Köln", "Paris", "Oslo"], N_ROWS),
    }
)
Y = X["a"].to_numpy() + (X["city"].to_numpy() == "Oslo") + 0.1 * RANDOM.normal(size=N_ROWS)
WORDS = np.array(["=1+1", "low", "top"], object)[np.digitize(Y, [0, 1])]
IDS = [f"{row:05}" for row in range(N_ROWS)]
TRAIN = "train data.csv --model m.json --n-estimators 2 --learning-rate 0.5 --max-depth 3"


def write(path="data.csv", table=X, **more):
    pa.csv.write_csv(pa.table({name: table[name] for name in table.column_names} | more), path)


def columns(text):
    names, *rows = csv.reader(io.StringIO(text))
    return {name: [row[place] for row in rows] for place, name in enumerate(names)}


def numbers(table, *names):
    return np.array([table[name] for name in names], float).T.squeeze()


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, on files of several batches."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GBGPU_BACKEND", "numpy")
    monkeypatch.setattr(cells, "BATCH_CELLS", 1)

    def command(line, status=0):
        found = run(line.split())
        streams = capsys.readouterr()
        assert found == status, streams.err
        return streams

    return command


@pytest.mark.parametrize("streamed", [False, True])
def test_train_saves_the_model_that_the_library_fits_on_all_rows(cli, monkeypatch, streamed):
    if streamed:
        monkeypatch.setattr(train, "MAX_CELLS_IN_MEMORY", 0)
    weights = np.arange(N_ROWS) % 3
    write(id=IDS, w=weights, y=Y)
    write("other.csv", id=IDS, w=weights, y=-Y)
    flags = "--target y --weight w --ignore id --monotone-constraints A=1 --eval-set other.csv"
    out, err = cli(f"{TRAIN} {flags}")
    expected = regressor(monotone_constraints={"a": 1}).fit(X, Y, weights)
    assert Path("m.json").read_bytes() == saved(expected)
    assert "Task: regression" in err
    assert "trained on all 600 rows" in err
    assert "held-out rows that chose nothing (80)" in out


@pytest.mark.parametrize(
    ("late", "flag"),
    [
        ("Oslo", "--test"),
        ("2024-01-31", "--test"),
        ("2024-01-31", "--eval-set"),
        (7, "--categorical-features late --test"),
    ],
)
def test_another_file_takes_the_type_of_a_column_that_starts_empty(cli, late, flag):
    write(late=[None] * 500 + [late] * 100, y=Y)
    write("other.csv", late=[late] * N_ROWS, y=Y)
    cli(f"{TRAIN} --target y {flag} other.csv")


def test_the_score_is_of_rows_that_the_scored_model_never_saw(cli):
    write(y=Y)
    out, err = cli(f"{TRAIN} --target y --test-split last --no-refit --json")
    expected = regressor().fit(X[:480], Y[:480])
    assert Path("m.json").read_bytes() == saved(expected)
    assert "trained on the 480 rows not held out" in err
    rmse = metrics.root_mean_squared_error(Y[480:], expected.predict(X[480:]))
    assert json.loads(out)["metrics"]["rmse"] == pytest.approx(rmse)

    write(table=X[:480], y=Y[:480])
    write("test.csv", X[480:], y=Y[480:])
    assert cli(f"{TRAIN} --target y --test test.csv --json").out == out


def test_groups_are_held_out_whole(cli):
    groups = np.arange(N_ROWS) // 10
    write(table=pa.table({"x": groups}), g=groups, y=RANDOM.normal(size=60)[groups])
    command = "train data.csv --model m.json --target y --n-estimators 30 --learning-rate 1 --json"
    assert json.loads(cli(f"{command} --ignore g").out)["metrics"]["r2"] > 0.9
    assert json.loads(cli(f"{command} --group g").out)["metrics"]["r2"] < 0.5


@pytest.mark.parametrize(
    ("y", "flags", "task"),
    [
        (WORDS, "", "classification"),
        (Y > 0, "", "classification"),
        (np.digitize(Y, [0, 1]), "", "classification"),
        (np.digitize(Y, [0, 1]) + 3, "", "regression"),
        (np.digitize(Y, [0, 1]), "--task regression", "regression"),
        (np.digitize(Y, [0, 1]), "--loss poisson", "regression"),
        (np.digitize(Y, [0, 1]), "--qid city", "ranking"),
    ],
)
def test_the_task_is_inferred_and_named(cli, y, flags, task):
    write(y=y)
    assert f"Task: {task}" in cli(f"{TRAIN} --target y {flags}").err


def test_a_file_with_no_header_is_addressed_by_position(cli):
    rows = [
        f"{i},{y},{'?' if i % 9 == 0 else a}" for i, (y, a) in enumerate(zip(Y, Y, strict=True))
    ]
    Path("data.csv").write_text("\n".join(rows))
    cli(f"{TRAIN} --no-header --na ? --target 1 --ignore 0")
    Path("new.csv").write_text("\n".join(row.split(",")[2] for row in rows))
    with_all, alone = (cli(f"predict m.json {n}.csv --no-header --na ?") for n in ("data", "new"))
    assert with_all.out == alone.out
    assert len(alone.out.splitlines()) == N_ROWS + 1


def test_an_id_in_front_of_a_file_with_no_header_is_not_taken_for_a_feature(cli):
    Path("data.csv").write_text("".join(f"{y},{i % 7},{y}\n" for i, y in enumerate(Y)))
    Path("new.csv").write_text("".join(f"{i},{y},{i % 7}\n" for i, y in enumerate(Y)))
    cli(f"{TRAIN} --no-header --target 2")
    expected = columns(cli("predict m.json data.csv --no-header").out)["prediction"]
    for flags in ("new.csv --ignore 0", "new.csv --id 0 --ignore 0", "data.csv --id 0 --ignore 2"):
        assert columns(cli(f"predict m.json {flags} --no-header").out)["prediction"] == expected
    assert "--ignore" in cli("predict m.json new.csv --no-header --id 0", 1).err


def test_libsvm_trains_as_its_matrix(cli):
    matrix, labels = RANDOM.integers(0, 3, (N_ROWS, 4)), Y > 0
    dump_svmlight_file(matrix, labels, "data.csv")
    cli(TRAIN)
    found = numbers(columns(cli("predict m.json data.csv").out), "probability_1")
    expected = classifier().fit(matrix, labels).predict_proba(matrix)[:, 1]
    np.testing.assert_array_equal(found, expected)


def test_a_warm_start_continues_the_saved_model(cli):
    write(y=Y)
    cli(f"{TRAIN} --target y --test-fraction 0")
    cli("train data.csv --model m.json --target y --warm-start --n-estimators 4")
    assert Path("m.json").read_bytes() == saved(regressor(n_estimators=4).fit(X, Y))


def test_each_of_the_two_fits_has_its_own_checkpoint(cli):
    write(y=Y)
    first, again = (cli(f"{TRAIN} --target y --checkpoint state").out for _ in range(2))
    assert first == again
    assert Path("m.json").read_bytes() == saved(regressor().fit(X, Y))


def test_every_parameter_but_callbacks_has_a_flag(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    offered = cli("train --help").out
    assert [name for name in FIELDS if flag_of(name) not in offered] == ["callbacks"]


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("max_depth", "None", None),
        ("max_depth", "auto", "auto"),
        ("reg_lambda", "1e-3", 0.001),
        ("eval_metric", "auc", "auc"),
        ("eval_metric", "auc,accuracy", ["auc", "accuracy"]),
        ("categorical_features", "a", ["a"]),
        ("categorical_features", '["a,b"]', ["a,b"]),
        ("monotone_constraints", "1,0,-1", [1, 0, -1]),
        ("interaction_constraints", "a,b;2", [["a", "b"], [2]]),
        ("class_weight", "0=1,1=2.5", {0: 1, 1: 2.5}),
        ("backend", "cuda:1", "cuda:1"),
    ],
)
def test_a_flag_means_what_its_rule_accepts(name, text, value):
    assert read_flags({name: text}, gbgpu.GBClassifier(), "classification") == {name: value}


def test_predict_keeps_order_and_ids_and_writes_no_formula(cli):
    model = classifier().fit(X, WORDS)
    model.save("m.json")
    write(id=IDS)
    out = cli("predict m.json data.csv --id id").out
    table = columns(out)
    assert table["id"] == IDS
    assert table["prediction"] == [each.replace("=", "'=") for each in model.predict(X)]
    found = numbers(table, *(f"probability_{each}" for each in model.classes_))
    np.testing.assert_array_equal(found, model.predict_proba(X))

    cli("predict m.json data.csv --id id -o out.csv.gz")
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).decode() == out
    cli("predict m.json data.csv -o out.parquet")
    assert pa.parquet.read_table("out.parquet")["prediction"].to_pylist() == list(model.predict(X))


@pytest.mark.parametrize(
    "y", [Y > 0, np.digitize(Y, [0, 1]), np.column_stack([Y > 0, Y > 1])], ids=["2", "3", "labels"]
)
@pytest.mark.parametrize("rate", [0.5, 1e-30], ids=["clear", "equal probabilities"])
def test_predict_gives_the_librarys_labels(cli, y, rate):
    model = classifier(learning_rate=rate, init_score=0).fit(X, y.astype(int))
    model.save("m.json")
    write()
    table = columns(cli("predict m.json data.csv").out)
    labels = numbers(table, *(name for name in table if name.startswith("prediction")))
    np.testing.assert_array_equal(labels, model.predict(X))
    assert len(np.unique(labels)) > 1
    assert (np.ptp(model.predict_proba(X)) == 0) == (rate < 0.5)


def test_predict_names_quantiles_and_reads_offsets(cli):
    model = regressor(loss="quantile", quantile=[0.1, 0.9]).fit(X, Y, offset=Y / 2)
    model.save("m.json")
    write(base=Y)
    assert "--offset" in cli("predict m.json data.csv", 1).err
    table = columns(cli("predict m.json data.csv --offset base").out)
    found = numbers(table, "prediction_0.1", "prediction_0.9")
    np.testing.assert_array_equal(found, model.predict(X, offset=Y))


def test_predict_reports_unknown_categories_and_accepts_no_rows(cli):
    regressor().fit(X, Y).save("m.json")
    Path("data.csv").write_text("a,b,city\n1,2,PARIS\n")
    assert re.search("'city' has 1 value .* 'PARIS'", cli("predict m.json data.csv").err)
    Path("data.csv").write_text("a,b,city\n")
    assert columns(cli("predict m.json data.csv").out) == {"prediction": []}


def test_evaluate_agrees_with_scikit_learn(cli):
    model, weights = classifier().fit(X, WORDS), RANDOM.uniform(1, 2, N_ROWS)
    model.save("m.json")
    write(y=WORDS, w=weights)
    found = json.loads(cli("evaluate m.json data.csv --target y --weight w --json").out)["metrics"]
    loss = metrics.log_loss(WORDS, model.predict_proba(X), sample_weight=weights)
    assert found["log_loss"] == pytest.approx(loss)
    assert found["accuracy"] == pytest.approx(model.score(X, WORDS, weights))


def test_evaluate_ranks_within_queries(cli):
    relevance, qid = np.digitize(Y, [0, 1]), np.arange(N_ROWS) % 20
    model = gbgpu.GBRanker(n_estimators=2, max_depth=1).fit(X, relevance, qid=qid)
    model.save("m.json")
    write(y=relevance, q=qid)
    found = json.loads(cli("evaluate m.json data.csv --target y --qid q --json").out)["metrics"]
    assert found["ndcg@10"] == pytest.approx(model.score(X, relevance, qid=qid))


@pytest.mark.parametrize(("make", "y"), [(regressor, Y), (classifier, WORDS)])
def test_explanations_sum_to_the_raw_scores(cli, make, y):
    model = make().fit(X, y)
    model.save("m.json")
    write(id=IDS)
    table = columns(cli("explain m.json data.csv --id id").out)
    values, scores = numbers(table, "shap_a", "shap_b", "shap_city", "bias"), model.predict_raw(X)
    np.testing.assert_allclose(values.sum(axis=1), scores.ravel(), atol=1e-9)
    assert table["id"] == np.repeat(IDS, scores[0].size).tolist()
    summary = columns(cli("explain m.json data.csv --summary").out)
    assert summary["feature"] == ["a", "city", "b"]
    assert float(summary["mean_abs_shap"][0]) == pytest.approx(np.abs(values[:, 0]).mean())


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        (TRAIN, 1, "--target"),
        (f"{TRAIN} --target y --max-bin 1", 1, "--max-bin must be"),
        (f"{TRAIN} --target y --max-bins 9", 2, "--max-bin"),
        (f"{TRAIN} --target y --loss l2", 1, "--loss must be"),
        (f"{TRAIN} --target y --ndcg-truncation 3", 1, "not for regression"),
        (f"{TRAIN} --target y --task ranking", 1, "--qid"),
        (f"{TRAIN} --target y --test data.csv", 1, "no part in training"),
        (f"{TRAIN} --target y --eval-set data.csv", 1, "must not be DATA"),
        ("train data.csv --target y --model absent/m.json", 1, "folder"),
        ("train data.csv --target y --model data.csv", 1, "is an input"),
        ("predict m.json absent.csv", 1, "absent.csv"),
        ("predict absent.json data.csv", 1, "absent.json"),
        ("predict data.csv data.csv", 1, "not a usable"),
        ("predict m.json data.csv", 1, "offset must be finite"),
        ("predict m.json data.csv -o old.csv", 1, "offset must be finite"),
        ("evaluate m.json data.csv --target a", 1, "also a feature"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(cli, command, status, cause):
    model = regressor(offset_column="b").fit(X, Y)
    model.save("m.json")
    write(b=np.append(np.zeros(N_ROWS - 1), np.inf), y=Y)
    Path("old.csv").write_text("kept")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, err = cli(command, status)
    assert re.fullmatch(f"gbgpu: .*{cause}.*\n", err)
    assert not out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_bench_reports_throughput(cli):
    found = json.loads(cli("bench --rows 2000 --features 8 --n-estimators 5 --json").out)
    assert (found["backend"], found["rows"], found["features"]) == ("numpy", 2000, 8)
    assert found["predict_rows_per_second"] == pytest.approx(2000 / found["predict_seconds"])
    assert found["test_log_loss"] < np.log(2)
    assert "rows a second" in cli("bench --rows 200 --n-estimators 1").out


def test_files_need_no_frame_library_and_other_commands_no_reader(tmp_path):
    write(tmp_path / "data.csv", y=WORDS)
    script = f"""
        import sys

        class Absent:
            def find_spec(self, name, path=None, target=None):
                if name in ("pandas", "polars"):
                    raise ModuleNotFoundError(name)

        sys.meta_path.insert(0, Absent())
        from gbgpu.cli import run

        assert not {{"duckdb", "pyarrow"}} & sys.modules.keys()
        assert run("{TRAIN} --target y".split()) == 0
        assert run("predict m.json data.csv".split()) == 0
        assert "sklearn.datasets" not in sys.modules
    """
    assert len(run_python(script, tmp_path, GBGPU_BACKEND="numpy").splitlines()) > N_ROWS


def test_predicting_from_plain_text_loads_neither_pandas_nor_duckdb(tmp_path):
    write(tmp_path / "data.csv")
    classifier().fit(X, WORDS).save(tmp_path / "m.json")
    script = """
        import atexit, sys
        from gbgpu.cli import main

        unused = {"pandas", "duckdb"} - sys.modules.keys()  # some scikit-learns import pandas
        atexit.register(lambda: print(unused & sys.modules.keys()))
        sys.argv[1:] = "predict m.json data.csv -o out.csv".split()
        main()
    """
    assert run_python(script, tmp_path, GBGPU_BACKEND="numpy") == "set()"
    assert len((tmp_path / "out.csv").read_text().splitlines()) == N_ROWS + 1
