"""Times prediction, saving and loading beside the peers, through the calls that users make.

Each library serves the model that it trained with matched parameters. A time is the least of
several, which the libraries take in turns. A speed is against the fastest peer for that call.
scikit-learn takes its threads from OMP_NUM_THREADS, and not from --threads.

Files are compared twice: as text (JSON, or LightGBM's), and in each library's fastest format.
Only gbgpu and CatBoost wait for the disk before `save` returns, so "save, sync" adds an fsync to
the others. CatBoost's symmetric trees hold one split for each level, not each node, so its files
have far fewer numbers; a second speed leaves it out.
"""

import os
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any, NamedTuple

from bench.arguments import one_of, positive
from bench.data import Rows, generate
from bench.environment import describe, fact_rows
from bench.libraries import LIBRARIES
from bench.libraries.interface import Fitted, Storage, Task
from bench.tables import Row, markdown
from bench.workloads import Trees, Workload
from gbgpu.backends.switch import count_threads

_BINARY = Workload(100_000, 28, 2, Trees(depth=8))
WORKLOADS = {
    "array": _BINARY,
    "frame": replace(_BINARY, frame=True),
    "categorical": Workload(
        100_000, 20, 2, Trees(), frame=True, levels=(3, 7, 12, 30, 50, 200, 3000)
    ),
    "small": Workload(10_000, 20, 2, Trees()),
    "wide": Workload(20_000, 500, 2, Trees()),
    "multiclass": Workload(50_000, 54, 7, Trees(), one_hot=(4, 40)),
    "deep": replace(_BINARY, trees=Trees(depth=10)),
    "long": Workload(20_000, 28, 2, Trees(2000, learning_rate=0.02), test_rows=20_000),
}
_PEERS = ("xgboost", "lightgbm", "catboost", "scikit-learn", "bonsai")
_SMALL_BATCHES = (1, 10, 1000)
_TURN_SECONDS = 0.005  # quick calls are repeated for about this long

Call = Callable[[], Any]


class Settings(NamedTuple):
    scale: float
    threads: int
    repeats: int
    clock: Callable[[], float]


def _seconds(call: Call, n_calls: int, clock: Callable[[], float]) -> float:
    start = clock()
    for _ in range(n_calls):
        call()
    return (clock() - start) / n_calls


def _race(calls: dict[str, Call], settings: Settings) -> dict[str, float]:
    n_calls = {}
    for name, call in calls.items():
        # The first calls compile, and lay the model out.
        settled = min(_seconds(call, 1, perf_counter) for _ in range(3))
        n_calls[name] = max(1, int(_TURN_SECONDS / settled))
    turns = [
        {name: _seconds(call, n_calls[name], settings.clock) for name, call in calls.items()}
        for _ in range(settings.repeats)
    ]
    return {name: min(turn[name] for turn in turns) for name in calls}


def _save_and_sync(storage: Storage, path: str) -> None:
    storage.save(path)
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


def _load_and_predict(storage: Storage, path: str, X: Any) -> None:
    storage.load(path)(X)


def _row(call: str, seconds: dict[str, float]) -> Row:
    def speed(*left_out: str) -> float | None:
        others = [each for name, each in seconds.items() if name not in ("gbgpu", *left_out)]
        return min(others) / seconds["gbgpu"] if others and seconds["gbgpu"] else None

    times = {f"{library} (ms)": 1000 * each for library, each in seconds.items()}
    without = speed("catboost") if "catboost" in seconds else None
    return {"Call": call, "Speed": speed(), "Without CatBoost": without, **times}


def _predictions(fitted: dict[str, Fitted], test: Rows, settings: Settings) -> Iterator[Row]:
    for n_rows in (*(n for n in _SMALL_BATCHES if n < len(test.y)), len(test.y)):
        X = test.take(slice(n_rows)).X
        calls: dict[str, Call] = {name: partial(each.predict, X) for name, each in fitted.items()}
        yield _row(f"predict {n_rows:,}", _race(calls, settings))


def _files(fitted: dict[str, Fitted], X: Any, folder: str, settings: Settings) -> Iterator[Row]:
    files = {
        f"{folder}/{name}-{storage.name}": (name, storage)
        for name, each in fitted.items()
        for storage in each.storages
    }
    saves: dict[str, Call] = {path: partial(s.save, path) for path, (_, s) in files.items()}
    synced = saves | {
        path: partial(_save_and_sync, storage, path)
        for path, (_, storage) in files.items()
        if not storage.syncs
    }
    loads: dict[str, Call] = {
        path: partial(_load_and_predict, s, path, X) for path, (_, s) in files.items()
    }
    for call, calls in {"save": saves, "save, sync": synced, "load, predict 1": loads}.items():
        seconds, text, fastest = _race(calls, settings), {}, {}
        for path in sorted(files, key=seconds.__getitem__, reverse=True):
            name, storage = files[path]
            fastest[name] = seconds[path]
            if storage.is_text:
                text[name] = seconds[path]
        yield _row(f"{call}: text", text)
        yield _row(f"{call}: fastest", fastest)


def measure(name: str, libraries: Sequence[str], settings: Settings) -> list[Row]:
    workload = WORKLOADS[name].scaled(settings.scale)
    split, task = generate(workload), Task(workload, settings.threads)
    fitted = {
        library: LIBRARIES[library].fit(task, split)
        for library in ("gbgpu", *libraries)
        if LIBRARIES[library].installed() and LIBRARIES[library].lacks(workload) is None
    }
    with TemporaryDirectory() as folder:
        rows = [
            *_predictions(fitted, split.test, settings),
            *_files(fitted, split.test.take(slice(1)).X, folder, settings),
        ]
    return [{"Workload": name, **row} for row in rows]


def main(argv: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m bench.serving", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", type=one_of(WORKLOADS), help=f"default: {' '.join(WORKLOADS)}")
    add("--peers", nargs="*", choices=_PEERS, default=_PEERS, help="default: all installed")
    add("--scale", type=positive(float), default=1.0, help="multiplies the rows; default: 1")
    add("--threads", type=positive(int), default=count_threads(None), help="default: all")
    add("--repeats", type=positive(int), default=5, help="the least is given; default: 5")
    add("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    given = parser.parse_args(argv)
    clock = process_time if given.cpu_time else perf_counter
    settings = Settings(given.scale, given.threads, given.repeats, clock)
    names = given.workloads or WORKLOADS
    print(markdown([row for name in names for row in measure(name, given.peers, settings)]))
    print(markdown(fact_rows(describe())))


if __name__ == "__main__":
    main()
