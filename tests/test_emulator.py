"""The emulator runs correct kernels correctly, and catches each kind of fault."""

import inspect
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gbgpu.backends.cuda import driver
from tests.emulator import CompileError, EmulatorError

EXAMPLES = (Path(__file__).parent / "emulator" / "examples.cu").read_text()
COLUMN = np.dtype([("values", np.uint64), ("length", np.int32)], align=True)
POISON = np.frombuffer(b"\xf7" * 4, np.int32)[0]


@pytest.fixture
def module(emulator):
    return emulator.RawModule(code=EXAMPLES)


@pytest.fixture
def run(module):
    def launch(name, blocks, threads, *arguments, shared=0):
        module.get_function(name)((blocks,), (threads,), arguments, shared_mem=shared)

    return launch


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_a_reduction_matches_numpy(emulator, run, order):
    emulator.settings.order = order
    values = np.arange(5000, dtype=np.int32)
    total = emulator.zeros(1, np.uint64)
    run("sum", 3, 512, emulator.asarray(values), len(values), total)
    assert total.item() == values.sum()


def test_warp_and_block_calls_give_what_cuda_defines(backend, to_device):
    out = to_device(np.zeros((64, 8)))
    driver.import_cupy().RawModule(code=EXAMPLES).get_function("exchange")((1,), (64,), (out,))
    for thread, found in enumerate(out.get().tolist()):
        up = thread - 2 if thread % 32 >= 2 else thread
        down = thread + 2 if thread % 16 < 14 else thread
        assert found == [thread // 8 * 8 + 3, up, down, 0x11111111, 40, 1, thread >= 32, thread ^ 1]


def test_intrinsics_give_what_cuda_defines(backend, to_device):
    out = to_device(np.zeros(7, np.int64))
    driver.import_cupy().RawModule(code=EXAMPLES).get_function("intrinsics")((1,), (1,), (out,))
    assert out.get().tolist() == [0x00552277, 0x44332211, 3432, -2, 2**63 - 1, 0x3F800000, 5]


@pytest.mark.parametrize("dtype", [COLUMN, np.uint8])
def test_a_table_of_structs_carries_pointers(emulator, run, dtype):
    values, out = emulator.asarray([1.0, 2.0, 3.0]), emulator.empty(2)
    table = np.array([(values.data.ptr, 1), (values[1:].data.ptr, 2)], COLUMN)
    table = emulator.asarray(table.view(dtype))
    run("last_values", 1, 2, table, out)
    assert out.get().tolist() == [1.0, 3.0]
    del values
    with pytest.raises(EmulatorError, match="byte 0 of a freed allocation of 24 bytes"):
        run("last_values", 1, 2, table, out)


def test_the_order_alternates_for_each_kernel(emulator, module):
    kernel, out = module.get_function("last_writer"), emulator.empty(1, np.uint32)
    for last in (139, 0, 139):
        kernel((2,), (70,), (out,))
        module.get_function("last_writer")((1,), (1,), (emulator.empty(1, np.uint32),))
        assert out.item() == last


@pytest.mark.parametrize("order", ["forward", "reverse"])
@pytest.mark.parametrize("with_barrier", [True, False])
def test_a_missing_barrier_changes_the_result(emulator, run, order, with_barrier):
    emulator.settings.order = order
    out = emulator.empty(64, np.int32)
    run("rotate", 1, 64, np.int32(with_barrier), out, shared=256)
    assert np.array_equal(out.get(), np.roll(np.arange(64), 32)) == with_barrier


@pytest.mark.emulated(counts_atomics=True)
@pytest.mark.parametrize("n_lanes", [32, 20])
@pytest.mark.parametrize("gap", [0, 1, 2, 3, 8, 32])
def test_atomics_and_their_bank_conflicts_are_counted(emulator, run, gap, n_lanes):
    arguments = np.int32(gap), np.int32(n_lanes), emulator.zeros(1, np.int32)
    run("add_to_banks", 3, 64, *arguments, shared=4096)
    waiting = sum(n - len({lane * gap % 32 for lane in range(n)}) for n in (n_lanes, 32))
    n_warps = 3 * 2
    assert emulator.log[-1].atomics == tuple(n_warps * n for n in (n_lanes + 32, 32, waiting, 2))


def test_fresh_memory_holds_poison(emulator, run):
    assert (emulator.empty(3, np.int32).get() == POISON).all()
    out = emulator.zeros(4, np.int32)
    run("read_stale_shared", 2, 1, out, shared=4)
    assert out.get().tolist() == [POISON, POISON, -1, POISON]  # odd blocks' static memory is -1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("exit_before_barrier", "63 threads wait at source.cu:.* the other 1 have exited"),
        ("two_barriers", "divergent barrier: threads wait at"),
        ("exit_before_shuffle", "names lane 5, which has exited"),
        ("barrier_against_shuffle", "deadlock"),
        ("mask_without_caller", "leaves out the calling lane"),
        ("misaligned_vector", "misaligned access at source.cu:"),
        ("past_static_shared", "index out of bounds .*thread 32"),
        ("shift_too_far", "shift by .*thread 32"),
    ],
)
def test_a_faulty_kernel_raises_and_the_next_one_runs(emulator, run, name, message):
    with pytest.raises(EmulatorError, match=f"{name}: .*{message}"):
        run(name, 1, 64, emulator.zeros(8, np.int32))
    total = emulator.zeros(1, np.uint64)
    run("sum", 1, 64, emulator.asarray(np.ones(9, np.int32)), 9, total)
    assert total.item() == 9


def test_division_by_zero_raises(emulator, run):
    with pytest.raises(EmulatorError, match="division by zero"):
        run("divide_by_zero", 1, 1, emulator.zeros(2, np.int32))


@pytest.mark.parametrize(
    ("length", "source", "target", "message"),
    [
        (4, 4, 0, "illegal access to byte 16 of an allocation of 16 bytes"),
        (4, 0, 5000, "illegal access to byte 20000"),
        (3, 0, 3, "write to byte 12 of an allocation of 12 bytes"),
        (3, 0, -1, "write to byte -4"),
    ],
)
def test_an_access_out_of_bounds_raises(emulator, run, length, source, target, message):
    values = emulator.zeros(length, np.int32)
    with pytest.raises(EmulatorError, match=message):
        run("copy_element", 1, 1, values, np.int32(source), np.int32(target))


@pytest.mark.parametrize("shared", [0, 128, 252])
def test_a_write_past_dynamic_shared_memory_raises(emulator, run, shared):
    with pytest.raises(EmulatorError, match=f"byte {shared} of {shared} bytes of dynamic shared"):
        run("rotate", 1, 64, np.int32(1), emulator.empty(64, np.int32), shared=shared)


@pytest.mark.parametrize(
    ("blocks", "threads", "shared", "message"),
    [
        (0, 32, 0, "grid size must be from 1"),
        (1, 544, 0, "block size must be from 1 to 512"),
        (1, 32, 48 * 1024, "exceed max_dynamic_shared_size_bytes"),
    ],
)
def test_launch_limits_hold(emulator, run, blocks, threads, shared, message):
    arguments = emulator.zeros(1, np.int32), 1, emulator.zeros(1, np.uint64)
    with pytest.raises(EmulatorError, match=message):
        run("sum", blocks, threads, *arguments, shared=shared)


@pytest.mark.emulated(shared_bytes=64 * 1024)
def test_static_shared_memory_counts_against_the_opt_in(emulator, module):
    assert module.get_function("rotate").shared_size_bytes == 0
    kernel = module.get_function("sum")
    assert kernel.shared_size_bytes == 32 * 8
    with pytest.raises(EmulatorError, match="do not fit"):
        kernel.max_dynamic_shared_size_bytes = 64 * 1024
    kernel.max_dynamic_shared_size_bytes = most = 64 * 1024 - 32 * 8
    arguments = emulator.zeros(1, np.int32), 1, emulator.zeros(1, np.uint64)
    kernel((1,), (32,), arguments, shared_mem=most)


def test_arguments_must_match_the_signature(emulator, run):
    values, zero = emulator.zeros(4, np.int32), np.int32(0)
    for arguments, message in [
        ((values, zero), "takes 3 arguments, but got 2"),
        ((values, 0, zero), "argument 1 must be int32, but is int64"),
        ((values, zero, np.float32(0)), "argument 2 must be int32, but is float32"),
        ((values, zero, values), "must be int32, but is a device array"),
        ((values.view(np.uint32), zero, zero), "pointer to int32, but is a device array of uint32"),
        ((values.get(), zero, zero), "but is a host array"),
        ((None, zero, zero), "but is NoneType"),
        ((values[::2], zero, zero), "not C-contiguous"),
    ]:
        with pytest.raises(EmulatorError, match=message):
            run("copy_element", 1, 1, *arguments)
    with pytest.raises(EmulatorError, match="pointer to a struct of 16 bytes"):
        run("last_values", 1, 1, emulator.zeros(24, np.uint8), emulator.zeros(1))


@pytest.mark.parametrize(
    "source",
    ["__device__ void add(long long* total) { atomicAdd(total, 1ll); }", "#include <stdint.h>"],
)
def test_what_nvrtc_lacks_does_not_compile(emulator, source):
    with pytest.raises(CompileError):
        emulator.RawModule(code=source).compile()


def test_launches_from_several_threads_do_not_mix(emulator, run):
    def total_of(n):
        total = emulator.zeros(1, np.uint64)
        run("sum", 2, 256, emulator.asarray(np.ones(n, np.int32)), n, total)
        return total.item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total_of, range(100))) == list(range(100))


def test_arrays_behave_like_cupy_s(backend, to_device):
    host = np.arange(12.0).reshape(3, 4)
    array = to_device(host)
    assert array.T.flags.f_contiguous
    assert array[1, 2].shape == ()
    assert array[1:, 1:].data.ptr == array.data.ptr + 5 * 8
    assert np.array_equal(array.T.reshape(-1).get(), host.T.ravel())
    assert np.array_equal(array[to_device([2, 0])].astype(np.int32).get(), host[[2, 0]])
    foreign = SimpleNamespace(__cuda_array_interface__=array[:, ::2].__cuda_array_interface__)
    to_device(foreign).fill(-1)
    array[0] = array[2]
    assert array.get()[0].tolist() == [-1, 9, -1, 11]
    for mix in (np.asarray, lambda a: host + a, lambda a: a.set(a), lambda a: host[a]):
        with pytest.raises(TypeError):
            mix(array)
    with pytest.raises(ValueError):
        array[:] = host
    with pytest.raises(RuntimeError):
        array[:, 0].set(np.zeros(3))


# Each takes NumPy or CuPy, and two arrays of that library.
OPERATIONS = {
    "arithmetic": lambda xp, a, b: abs(-a - b) ** 2 / (b + 1) * a,
    "reflected": lambda xp, a, b: 1 + np.float64(2) * (3 - a) + 4 / b,
    "division_by_zero": lambda xp, a, b: b / (a - a),
    "comparisons": lambda xp, a, b: xp.stack([a < b, a <= b, a > b, a >= b, a == b, a != b], 1),
    "logic": lambda xp, a, b: ~(a < 1) & (b > 1) | (a == 3),
    "reductions": lambda xp, a, b: a.sum(axis=0) + a.max() - b.min() + (a > 0).sum(),
    "scalar": lambda xp, a, b: a.sum(),
    "cumsum": lambda xp, a, b: a.cumsum() + xp.cumsum(b, axis=1).T.ravel(),
    "sort": lambda xp, a, b: xp.sort(a, axis=0) + xp.argsort(a, kind="stable"),
    "searchsorted": lambda xp, a, b: xp.searchsorted(xp.sort(b.ravel()), a, side="right"),
    "concatenate": lambda xp, a, b: xp.concatenate([a, xp.ones_like(b)], axis=1),
    "where": lambda xp, a, b: xp.where(a > 0, xp.broadcast_to(b[0], a.shape), 0.5),
    "bounds": lambda xp, a, b: xp.clip(a, 0, None) + xp.maximum(a, b) + xp.minimum(1, a),
    "exp": lambda xp, a, b: xp.rint(xp.exp(a)),
}
OPERANDS = np.array([[3, -1.5, 3], [0, 2, 1]], np.float32), np.array([[1, 2, 3], [4, 2, 1]])
every_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


@every_operation
def test_operations_give_what_numpy_s_do(backend, to_device, operation):
    found = operation(driver.import_cupy(), *map(to_device, OPERANDS)).get()
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(found, operation(np, *OPERANDS), rtol=1e-6, strict=True)


@every_operation
def test_operations_wait_for_nothing(emulator, operation):
    operands = [emulator.asarray(each) for each in OPERANDS]
    emulator.reset()
    operation(emulator, *operands)
    assert {entry.kind for entry in emulator.log} == {"operation", "allocate"}


def test_operations_refuse_host_arrays(emulator):
    host = np.ones(2)
    array = emulator.asarray(host)
    for mix in (
        lambda: array - host,
        lambda: host / array,
        lambda: array == host,
        lambda: emulator.exp(host),
        lambda: emulator.sort(host),
        lambda: emulator.stack([array, host]),
        lambda: emulator.where(array > 0, host, 0),
        lambda: emulator.searchsorted(array, host),
    ):
        with pytest.raises(TypeError, match="Unsupported type"):
            mix()


def test_an_operator_in_place_writes_through_a_view(backend, to_device):
    array = to_device(np.ones((2, 2)))
    flat = array.ravel()
    flat -= to_device(np.arange(4))
    assert array.get().tolist() == [[1, 0], [-1, -2]]


@pytest.mark.emulated(devices=2)
def test_a_pickle_goes_through_the_host_to_the_current_device(emulator):
    content = pickle.dumps(emulator.asarray([1, 2, 3])[::2])
    assert emulator.count("read") == 1
    with emulator.cuda.Device(1):
        array = pickle.loads(content)
    assert (array.device.id, array.get().tolist()) == (1, [1, 3])


def test_structured_arrays_make_the_round_trip(backend, to_device):
    host = np.array([(1, 2), (3, 4), (5, 6)], COLUMN)
    array = driver.import_cupy().zeros(3, COLUMN)
    array[1:].set(host[1:])
    assert array.get().tolist() == [(0, 0), (3, 4), (5, 6)]


@pytest.mark.emulated(memory_bytes=4096)
def test_memory_runs_out_and_comes_back(emulator):
    pool, device = emulator.get_default_memory_pool(), emulator.cuda.Device()
    view = emulator.empty(3000, np.uint8)[1:]
    with pytest.raises(emulator.cuda.memory.OutOfMemoryError):
        emulator.empty(2000, np.uint8)
    del view
    assert (pool.used_bytes(), device.mem_info[0]) == (0, 1024)
    pool.free_all_blocks()
    assert device.mem_info == (4096, 4096)


@pytest.mark.emulated(devices=2)
def test_an_array_belongs_to_its_device(emulator, run):
    with emulator.cuda.Device(1):
        out = emulator.empty(1, np.uint32)
    with pytest.raises(EmulatorError, match="on device 1"):
        run("last_writer", 1, 1, out)
    run("last_writer", 1, 1, emulator.asarray(out))


def test_pinned_memory_must_not_change_during_an_upload(emulator):
    stream, target = emulator.cuda.get_current_stream(), emulator.empty(8, np.uint8)

    def pinned():
        return np.frombuffer(emulator.cuda.alloc_pinned_memory(8), np.uint8, 8)

    source = pinned()
    too_early = stream.record()
    target.set(source)
    stream.record().synchronize()
    source[0] = 1
    target.set(source)
    too_early.synchronize()
    source[0] = 2
    with pytest.raises(EmulatorError, match="pinned memory"):
        stream.synchronize()

    target.set(source)
    del source
    pinned()[0] = 3  # the pool hands out the same block
    with pytest.raises(EmulatorError, match="pinned memory"):
        target.get()


def test_the_log_lists_work_in_order(emulator, run):
    total = emulator.zeros(1, np.uint64)
    emulator.reset()
    run("sum", 2, 32, emulator.asarray(np.ones(5, np.int32)), 5, total)
    emulator.cuda.get_current_stream().synchronize()
    int(total[0])
    kinds = [entry.kind for entry in emulator.log]
    assert kinds == ["allocate", "upload", "launch", "synchronize", "read"]
    launch = emulator.log[2]
    assert (launch.name, launch.blocks, launch.threads, launch.scalars) == ("sum", 2, 32, (5,))
    assert (emulator.count("launch", "sum"), emulator.count("launch", "rotate")) == (1, 0)


def parameters_of(function):
    """Names from the signature or, for compiled code, from the first line of the docstring."""
    try:
        names = set(inspect.signature(function).parameters)
    except ValueError:
        names = set()
    return names | set(re.findall(r"\w+", (function.__doc__ or "").partition("\n")[0]))


def test_every_name_and_keyword_exists_in_cupy(emulator, module):
    cupy = pytest.importorskip("cupy")
    own_names = {"settings", "log", "count", "reset"}
    for stand_in, real in [
        (emulator, cupy),
        (emulator.cuda, cupy.cuda),
        (emulator.cuda.memory, cupy.cuda.memory),
        (emulator.cuda.runtime, cupy.cuda.runtime),
        (emulator.cuda.Device(), cupy.cuda.Device),
        (emulator.cuda.Event(), cupy.cuda.Event),
        (emulator.cuda.get_current_stream(), cupy.cuda.Stream),
        (emulator.get_default_memory_pool(), cupy.cuda.MemoryPool),
        (emulator.empty(1), cupy.ndarray),
        (module, cupy.RawModule),
        (module.get_function("sum"), cupy.RawKernel),
    ]:
        for name in set(dir(stand_in)) - own_names:
            if name.startswith("_"):
                continue
            assert hasattr(real, name), f"{real} has no {name}"
            offered = getattr(stand_in, name)
            if inspect.isroutine(offered):
                keywords = set(inspect.signature(offered).parameters)
                assert keywords <= parameters_of(getattr(real, name)), f"{real}.{name}"
