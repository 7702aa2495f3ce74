"""Sums over workers, through a Dask actor on each. Nothing passes through the scheduler."""

import contextlib
import pickle
import threading
import time
from typing import Any, TypeVar

import numpy as np

from gbgpu.records.arrays import Array
from gbgpu.records.comm import Comm

_Item = TypeVar("_Item")
# Above this size, each of three or more workers adds up one slice, so that none sends or
# receives more than twice the array. Below it, one exchange costs less than two.
SLICED_BYTES = 2**16
_WAIT_SECONDS = 0.25
_INT32 = np.iinfo(np.int32)


class Mailbox:
    """An actor. Its coroutines run on the worker's event loop, and need none of its threads."""

    def __init__(self) -> None:
        self._letters: dict[tuple[int, int], np.ndarray] = {}
        self._changed = threading.Condition()
        self._closed = False

    async def put(self, step: int, sender: int, content: np.ndarray) -> None:
        with self._changed:
            self._letters[step, sender] = content
            self._changed.notify_all()

    async def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def require_open(self) -> None:
        if self._closed:
            raise RuntimeError("The fit was given up.")

    def take(self, step: int, sender: int, timeout: float) -> np.ndarray:
        """Only from the process that the actor lives in."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or (step, sender) in self._letters, timeout)
            self.require_open()
            if (step, sender) not in self._letters:
                raise TimeoutError(f"Worker {sender} of the fit sent nothing for {timeout:g} s.")
            return self._letters.pop((step, sender))


class DaskComm(Comm):
    def __init__(self, rank: int, actors: list[Any], own: Mailbox, timeout: float) -> None:
        self.rank, self.size = rank, len(actors)
        self._puts, self._own, self._timeout = [each.put for each in actors], own, timeout
        self._step = 0
        self._sending: list[Any] = []
        self._buffers = [np.empty(0, np.int64)] * 2

    def _exchange(self, outgoing: list[np.ndarray]) -> list[np.ndarray]:
        """An array to each worker, and one from each. Those sent must outlast the next exchange."""
        self._step += 1
        others = [rank for rank in range(self.size) if rank != self.rank]
        # Asking how a letter fared takes a turn of the event loop. One that fails leaves its
        # receiver waiting, and that ends in an error too.
        self._sending = [self._puts[i](self._step, self.rank, outgoing[i]) for i in others]
        incoming = list(outgoing)
        for rank in others:
            incoming[rank] = self._own.take(self._step, rank, self._timeout)
        return incoming

    def finish(self) -> None:
        """Waits for the last letters to arrive, in slices: one to a lost worker may never fail."""
        deadline = time.monotonic() + self._timeout
        for future in self._sending:
            while not future.done():
                self._own.require_open()
                if time.monotonic() > deadline:
                    raise TimeoutError(f"A worker received nothing for {self._timeout:g} s.")
                with contextlib.suppress(TimeoutError):
                    future.result(_WAIT_SECONDS)
            future.result(self._timeout)

    def gather(self, item: _Item) -> list[_Item]:
        letter = np.frombuffer(pickle.dumps(item, pickle.HIGHEST_PROTOCOL), np.uint8)
        found = self._exchange([letter] * self.size)
        return [item if i == self.rank else pickle.loads(each.data) for i, each in enumerate(found)]

    def _packed(self, integers: np.ndarray) -> np.ndarray:
        """A copy for the next exchange, of half the size if the values allow it, as in deep levels.

        Two buffers take turns, because new memory costs more than the copy does. Every worker had
        finished with the letters of the exchange before last when it sent its latest.
        """
        fits = _INT32.min <= integers.min(initial=0) and integers.max(initial=0) <= _INT32.max
        if self._buffers[self._step % 2].size < integers.size:
            self._buffers[self._step % 2] = np.empty(integers.size, np.int64)
        buffer = self._buffers[self._step % 2].view(np.int32 if fits else np.int64)
        buffer[: integers.size] = integers
        return buffer[: integers.size]

    def add(self, integers: np.ndarray) -> np.ndarray:
        flat = integers.reshape(-1)
        if self.size > 2 and flat.nbytes > SLICED_BYTES:
            found = self._exchange(np.array_split(self._packed(flat), self.size))
            own = self._packed(sum(found[1:], found[0].astype(np.int64)))
            np.concatenate(self._exchange([own] * self.size), out=flat)
        else:
            for rank, other in enumerate(self._exchange([self._packed(flat)] * self.size)):
                if rank != self.rank:
                    flat += other
        return flat.reshape(integers.shape)

    def sum(self, backend: Any, buffer: Array) -> None:
        if isinstance(buffer, np.ndarray):
            backend.settle()
            self.add(buffer)
        else:
            backend.write(buffer, self.add(backend.read(buffer)))
