"""A model's answers for new rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gbgpu.backends.cuda import driver
from gbgpu.backends.protocol import Backend
from gbgpu.backends.switch import choose_backend, wanted_backend
from gbgpu.data.tables import read_for_model
from gbgpu.data.vectors import read_offsets
from gbgpu.inference.packing import pack_model
from gbgpu.params import Params, backend_params
from gbgpu.records.arrays import Array, to_host
from gbgpu.records.data import Table, Task
from gbgpu.records.model import Model
from gbgpu.records.modes import IDENTITY, LEAVES
from gbgpu.records.packed import Output


def _layout(X: Any, offset: Any) -> tuple:
    is_array = type(X) is np.ndarray and offset is None
    return (X.dtype, X.shape[1:], X.flags.aligned) if is_array else ()


class Predictor:
    """Input is checked before `open_backend` is called. Results are on the GPU if X is."""

    def __init__(self, model: Model) -> None:
        self._model, self._packed = model, pack_model(model)
        self._task = Task(model.link, len(model.init_score))
        self.raw = Output(IDENTITY, self._task.n_outputs)
        self.linked = Output(
            model.link, len(model.init_score if model.classes is None else model.classes)
        )
        # The layouts of the arrays that have passed every check and were read as they are.
        self._plain: set[tuple] = set()
        self._running: tuple[Any, Any, dict[str, Any]] | None = None
        # For such arrays of one row, by type, shape, output and backend: those not in use.
        self._idle: dict[tuple, list[Callable[[np.ndarray], np.ndarray]]] = {}

    def open_backend(self, params: Params, optional_gpu: bool) -> Backend:
        """The parameters' valid values are immutable, so each is checked once."""
        known = self._running
        if known is None or known[0] is not params.backend or known[1] is not params.n_jobs:
            self._idle = {}
            known = self._running = params.backend, params.n_jobs, backend_params(params)
        return choose_backend(known[2]["backend"], known[2]["n_jobs"], optional_gpu=optional_gpu)

    def predict_again(self, params: Params, X: np.ndarray, output: Output) -> np.ndarray | None:
        """The answer for one row, if `predict` has bound a way to it under these parameters."""
        known = self._running
        if known is None or known[0] is not params.backend or known[1] is not params.n_jobs:
            return None
        try:
            idle = self._idle[X.dtype, X.shape, output, wanted_backend(params.backend)]
            predict = idle.pop()
        except LookupError:
            return None
        result = predict(X)
        idle.append(predict)
        return result

    def _read(self, X: Any, offset: Any) -> tuple[Table, np.ndarray | None]:
        layout = _layout(X, offset)
        if layout in self._plain:
            return Table((X,)), None
        table, offset = read_for_model(self._model, X, offset)
        if layout and offset is None and table.blocks[0] is X:
            self._plain.add(layout)
        return table, read_offsets(offset, table.n_rows, self._task)

    def predict(
        self, open_backend: Callable[[], Backend], X: Any, offset: Any, output: Output
    ) -> Array:
        is_known = _layout(X, offset) in self._plain
        table, offsets = self._read(X, offset)
        backend = open_backend()
        with backend.running():
            binds = is_known and len(X) == 1 and output.link != LEAVES
            predict = backend.bind_row(self._packed, X, output) if binds else None
            if predict is None:
                return backend.predict(self._packed, table, offsets, output)
        result = predict(X)
        assert self._running is not None
        key = X.dtype, X.shape, output, wanted_backend(self._running[0])
        self._idle.setdefault(key, []).append(predict)
        return result

    def leaves(self, open_backend: Callable[[], Backend], X: Any) -> Array:
        offset = 0 if self._model.needs_offset else None
        found = self.predict(open_backend, X, offset, Output(LEAVES, len(self._packed.trees)))
        with driver.device_of(found):
            return found.astype(np.int32)

    def stages(
        self, open_backend: Callable[[], Backend], X: Any, offset: Any, output: Output
    ) -> Iterator[Array]:
        """The answer after each round. Each round's scores are the next one's offsets."""
        table, first_offsets = self._read(X, offset)
        backend, model = open_backend(), self._model

        def run() -> Iterator[Array]:
            offsets, start, width = first_offsets, model.init_score, model.trees_per_round
            for first in range(0, len(model.forest.output), width):
                forest = model.forest.trees(first, first + width)
                stage = replace(model, forest=forest, init_score=start)
                packed = replace(pack_model(stage), is_stage=True)
                with backend.running():
                    result = scores = backend.predict(packed, table, offsets, self.raw)
                    if output != self.raw:
                        result = backend.predict(packed, table, offsets, output)
                    offsets, start = np.array(to_host(scores)), np.zeros_like(start)
                yield result

        return run()
