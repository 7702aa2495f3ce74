"""The stand-in for the `cupy` module."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from tests.emulator import arrays, errors, kernels, streams
from tests.emulator.arrays import values_of
from tests.emulator.machine import Machine, Settings


class Emulator:
    """Offers part of CuPy under CuPy's names, and `settings`, `log`, `count` and `reset`."""

    ndarray = arrays.DeviceArray

    def __init__(self, **settings):
        self._machine = machine = Machine(Settings(**settings))
        self.settings = machine.settings
        self.log = machine.log
        self.cuda = _cuda_namespace(machine)
        for name in ("exp", "rint", "maximum", "minimum"):
            setattr(self, name, partial(arrays.elementwise, machine, getattr(np, name)))

    def count(self, kind, name=None):
        """How many entries of this kind, and of this name if given, the log holds."""
        return sum(entry.kind == kind and name in (None, entry.name) for entry in self.log)

    def reset(self):
        """Empties the log."""
        self.log.clear()

    def RawModule(self, code, *, options=()):
        return kernels.RawModule(self._machine, code, options)

    def get_default_memory_pool(self):
        return streams.MemoryPool(self._machine)

    def get_default_pinned_memory_pool(self):
        return SimpleNamespace(free_all_blocks=self._machine.release_pinned)

    def empty(self, shape, dtype=float, order="C"):
        return arrays.allocate(self._machine, shape, dtype, order)

    def zeros(self, shape, dtype=float, order="C"):
        array = self.empty(shape, dtype, order)
        array._values.ravel("K").view(np.uint8).fill(0)
        self._machine.record("operation", "zeros", array.nbytes)
        return array

    def asarray(self, a, dtype=None, order=None):
        if hasattr(a, "__cuda_array_interface__"):
            array = self._view_of(a)
            if array.device.id != self._machine.current_device:
                array = array.copy("K")
            return array.astype(array.dtype if dtype is None else dtype, order or "K", copy=False)
        values = np.asarray(a, dtype)
        array = self.empty(values.shape, values.dtype, arrays.layout_of(values, order))
        array.set(values)
        return array

    def ascontiguousarray(self, a, dtype=None):
        if not isinstance(a, self.ndarray):
            raise TypeError(f"ascontiguousarray needs a device array, not a {type(a).__name__}.")
        return self.asarray(a, dtype, "C")

    def asnumpy(self, a, *, order="C"):
        if hasattr(a, "__cuda_array_interface__"):
            return self._view_of(a).get(order=order)
        return np.asarray(a, order=order)

    def unique(self, ar, return_inverse=False):
        found = np.unique(values_of(ar), return_inverse=return_inverse)
        self._machine.record("synchronize", "unique")  # the result's size comes back to the host
        if not return_inverse:
            return ar._computed("unique", found, "C")
        return tuple(ar._computed("unique", values, "C") for values in found)

    def bincount(self, x, weights=None, minlength=None):
        if weights is None:
            raise errors.EmulatorError("bincount needs weights, or CUB may fail on many bins.")
        if x.size == 0:  # CuPy takes the maximum first
            raise ValueError("zero-size array to reduction operation")
        self._machine.record("synchronize", "bincount")  # and reads it, to size the result
        return self._run(np.bincount, values_of(x), values_of(weights), minlength or 0)

    def sort(self, a, axis=-1):
        return self._run(np.sort, values_of(a), axis)

    def argsort(self, a, axis=-1, kind=None):
        if kind not in (None, "stable"):  # CuPy's is stable either way
            raise ValueError("kind can only be None or 'stable'")
        return self._run(np.argsort, values_of(a), axis, "stable")

    def cumsum(self, a, axis=None, *, out=None):
        if out is None:
            return self._run(np.cumsum, values_of(a), axis)
        if not out.flags.c_contiguous:
            raise errors.EmulatorError("cumsum into a strided array would allocate.")
        out._operate("cumsum")
        np.cumsum(values_of(a), axis, out=out._values)
        return out

    def searchsorted(self, a, v, side="left"):
        return self._run(np.searchsorted, values_of(a), values_of(v), side)

    def concatenate(self, tup, axis=0):
        return self._run(np.concatenate, [values_of(each) for each in tup], axis)

    def stack(self, tup, axis=0):
        return self._run(np.stack, [values_of(each) for each in tup], axis)

    def where(self, condition, x, y):
        values_of(condition)  # never a scalar
        return arrays.elementwise(self._machine, np.where, condition, x, y)

    def clip(self, a, a_min, a_max):
        bounds = [each if each is None else values_of(each, scalar=True) for each in (a_min, a_max)]
        return self._run(np.clip, values_of(a), *bounds)

    def ones_like(self, a, dtype=None):
        return arrays.stored(self._machine, "ones_like", np.ones_like(values_of(a), dtype), "K")

    def broadcast_to(self, array, shape):
        values = np.broadcast_to(values_of(array), shape)
        return array._viewing(values)

    def _run(self, function, *arguments):
        return arrays.stored(self._machine, function.__name__, function(*arguments))

    def _view_of(self, owner):
        if isinstance(owner, self.ndarray):
            return owner
        interface = owner.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise ValueError("CuPy does not support masked arrays.")
        address, shape, dtype = interface["data"][0], interface["shape"], interface["typestr"]
        if 0 in shape:
            return self.empty(shape, dtype)
        allocation = self._machine.allocation_at(address)
        values = allocation.view(address, shape, dtype, interface.get("strides"))
        return self.ndarray(self._machine, allocation, values)


def _cuda_namespace(machine):
    def device_count():
        machine.check_device(0)
        return machine.settings.devices

    def current_device():
        machine.check_device(0)
        return machine.current_device

    return SimpleNamespace(
        Device=lambda device=None: streams.Device(machine, device),
        Event=lambda block=False, disable_timing=False: streams.Event(machine, disable_timing),
        Stream=lambda non_blocking=False: streams.new_stream(machine, non_blocking),
        alloc_pinned_memory=lambda size: machine.allocate_pinned(size),
        get_current_stream=lambda: streams.Stream(machine),
        get_elapsed_time=streams.get_elapsed_time,
        memory=SimpleNamespace(OutOfMemoryError=errors.OutOfMemoryError),
        nvrtc=SimpleNamespace(getVersion=lambda: (0, 0)),
        runtime=SimpleNamespace(
            CUDARuntimeError=errors.CUDARuntimeError,
            getDevice=current_device,
            getDeviceCount=device_count,
            pointerGetAttributes=lambda ptr: SimpleNamespace(
                device=machine.allocation_at(ptr).device
            ),
        ),
    )
