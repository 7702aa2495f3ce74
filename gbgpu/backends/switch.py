"""Turns the `backend` and `n_jobs` parameters into a backend."""

import os
import warnings
from collections.abc import Callable
from functools import cache

import joblib

from gbgpu.backends.cuda import discovery
from gbgpu.backends.protocol import Backend
from gbgpu.params import BACKEND
from gbgpu.rules import check_value


def count_threads(n_jobs: int | None) -> int:
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    return max(1, _usable_cpus(os.getpid()) + 1 + (n_jobs or -1))


@cache
def _usable_cpus(process: int) -> int:
    """Within the affinity mask, the container's quota and the share that joblib gives a worker."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    cpus = joblib.cpu_count()
    return min(cpus, int(share)) if share.isdecimal() and int(share) else cpus


@cache
def _warn_once(problem: str) -> None:
    warnings.warn(f"A GPU is present, but gbgpu runs on the CPU. {problem}", stacklevel=5)


@cache
def _cpu_backend() -> Callable[[int], Backend]:
    from gbgpu.backends.cpu.backend import CpuBackend  # imports Numba

    return CpuBackend


def wanted_backend(backend: str) -> str:
    if backend == "auto" and (chosen := os.environ.get("GBGPU_BACKEND")):
        return check_value("GBGPU_BACKEND", BACKEND, chosen)
    return backend


def choose_backend(backend: str, n_jobs: int | None, *, optional_gpu: bool = False) -> Backend:
    """With `optional_gpu`, a GPU that was asked for and does not work gives way to the CPU."""
    backend, n_threads = wanted_backend(backend), count_threads(n_jobs)
    if backend != "numpy":
        index = int(backend.removeprefix("cuda:")) if ":" in backend else None
        problem = discovery.find_problem(index)
        if problem is None:
            from gbgpu.backends.cuda.backend import CudaBackend

            return CudaBackend(index, n_threads)
        if backend != "auto" and not optional_gpu:
            raise RuntimeError(f"backend={backend!r} needs a working GPU. {problem}")
        if discovery.gpu_is_present():
            _warn_once(problem)
    return _cpu_backend()(n_threads)
