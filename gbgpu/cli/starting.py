"""Loads a backend's code while a file is read, since either takes about as long."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from gbgpu.backends.switch import choose_backend


@contextmanager
def starting_backend(name: str, n_jobs: int | None) -> Iterator[None]:
    if name not in ("auto", "numpy"):
        choose_backend(name, n_jobs)  # a missing GPU should not wait for a large file
    with ThreadPoolExecutor(1) as pool:
        started = pool.submit(_start, name, n_jobs)
        yield
        started.result()


def _start(name: str, n_jobs: int | None) -> None:
    backend = choose_backend(name, n_jobs)
    if backend.name == "numpy":
        with backend.running():
            backend.settle()  # Numba loads most of itself with the first compiled function
