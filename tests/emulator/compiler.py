"""Turns CUDA source into a loaded library, through a disk cache.

The source is changed in one way: `extern __shared__ T name[];` becomes a pointer to the block's
dynamic shared memory, which no macro can do.
"""

import ctypes
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.emulator.errors import CompileError

NATIVE = Path(__file__).parent / "native"

_FLAGS = ("-std=c++17", "-O2", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing")
_KERNEL_FLAGS = (
    *_FLAGS,
    *("-fwrapv", "-fvisibility=hidden", "-fno-exceptions", "-fno-threadsafe-statics"),
    *("-Werror=return-type", "-fno-builtin"),
    # A GPU traps on these, or gives another result than the CPU.
    "-fsanitize=alignment,bounds,shift-exponent,float-cast-overflow",
    "-fno-sanitize-recover=all",
    # These keep every reference visible by name to _static_shared_bytes.
    *("-fno-ipa-icf", "-fno-reorder-blocks-and-partition", "-fno-section-anchors"),
)
# NVRTC has no system headers, and none of the host compiler's macros.
_PREPROCESSOR_FLAGS = ("-std=c++17", "-nostdinc", "-undef", "-D__CUDACC__", "-D__CUDA_ARCH__=900")

_KERNEL = re.compile(
    r'extern\s*"C"\s*(?:__global__\s+|void\s+|__launch_bounds__\s*\((?P<bounds>[^;{]*?)\)\s*){2,3}'
    r"(?!__)(?P<name>\w+)\s*\("
)
_DYNAMIC_SHARED = re.compile(
    r"extern\s+(?:__align__\(\w+\)\s*)?__shared__\s+(?:__align__\(\w+\)\s*)?"
    r"(?P<type>[^;\[]+?)\s*\b(?P<name>\w+)\s*\[\s*\]\s*;"
)
_DYNAMIC_SHARED_POINTER = (
    r"static \g<type>* const& \g<name> = (\g<type>* const&)emulated::dynamic_shared;"
)


class Kernel(ctypes.Structure):
    """Mirrors Kernel in native/runtime.h."""

    _fields_ = (
        ("call", ctypes.c_void_p),
        ("static_shared", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(ctypes.c_int * 4)),
        ("n_parameters", ctypes.c_int),
        ("max_threads", ctypes.c_int),
    )


class AtomicCounts(NamedTuple):
    """Mirrors AtomicCounts in native/runtime.h."""

    in_shared: int
    in_global: int
    bank_conflicts: int
    shared_instructions: int


def unavailable_reason():
    """Why the emulator cannot run here, or None."""
    if sys.platform != "linux":
        return "the CUDA emulator runs only on Linux"
    if shutil.which("g++") is None:
        return "the CUDA emulator needs the C++ compiler g++ on the PATH"
    return None


@cache
def runtime():
    """The scheduler and allocator. PyDLL keeps Python's global lock, so calls never overlap."""
    library = ctypes.PyDLL(str(_runtime_path()))
    library.allocate.argtypes = [ctypes.c_size_t]
    library.allocate.restype = ctypes.c_void_p
    library.release.argtypes = [ctypes.c_void_p]
    library.launch.argtypes = [ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_uint] * 4]
    library.launch.restype = ctypes.c_char_p
    return library


def launch(record, arguments, blocks, threads, shared_bytes, reverse, counts_atomics):
    """Runs a kernel. Returns its fault or None, and its AtomicCounts or None."""
    library = runtime()
    ctypes.c_bool.in_dll(library, "counts_atomics").value = counts_atomics
    address = ctypes.addressof(record)
    fault = library.launch(address, arguments, blocks, threads, shared_bytes, reverse)
    if not counts_atomics:
        return fault, None
    counts = ctypes.c_uint64 * len(AtomicCounts._fields)
    return fault, AtomicCounts(*counts.in_dll(library, "atomic_counts"))


@cache
def load(source, definitions=()):
    """Maps each kernel's name to its Kernel record and its bytes of static shared memory."""
    runtime()
    folder = _cached((source, *definitions), lambda out: _build_module(out, source, definitions))
    library = ctypes.PyDLL(str(folder / "module.so"))
    shared_bytes = json.loads((folder / "shared_bytes.json").read_text())
    return {
        name: (Kernel.in_dll(library, f"emulated_kernel_{name}"), size)
        for name, size in shared_bytes.items()
    }


@cache
def _runtime_path():
    def build(folder):
        sources = sorted(NATIVE.glob("*.cpp"))
        # Shadow stacks forbid returning on another stack.
        flags = ("-fcf-protection=none", "-fno-semantic-interposition")
        _compile(*_FLAGS, *flags, "-shared", *sources, "-o", folder / "runtime.so")

    return _cached((), build) / "runtime.so"


def _build_module(folder, source, definitions):
    # Expanding macros first reveals the kernels that they define, and hides those in comments.
    numbered = f'#line 1 "source.cu"\n{source}'
    text = _compile(*_PREPROCESSOR_FLAGS, *definitions, "-E", "-xc++", "-", stdin=numbered)
    bounds = {match["name"]: match["bounds"] or "" for match in _KERNEL.finditer(text)}
    records = "".join(
        f'extern "C" __attribute__((visibility("default"))) const emulated::Kernel '
        f"emulated_kernel_{name} = emulated::describe_kernel<{name}>({bound});\n"
        for name, bound in bounds.items()
    )
    text = _DYNAMIC_SHARED.sub(_DYNAMIC_SHARED_POINTER, text) + records
    header = ("-include", NATIVE / "cuda.h")
    assembly = _compile(*_KERNEL_FLAGS, *header, "-S", "-xc++", "-", "-o", "-", stdin=text)
    inputs = ("-xassembler", "-", "-xnone", _runtime_path())
    _compile("-shared", "-Wl,-z,defs", *inputs, "-o", folder / "module.so", stdin=assembly)
    (folder / "shared_bytes.json").write_text(json.dumps(_static_shared_bytes(assembly, bounds)))


def _static_shared_bytes(assembly, kernels):
    """For each kernel, the total size of the thread-local variables that its code can reach."""
    mentions, sizes = {}, {}
    current, thread_local = set(), False
    for line in assembly.splitlines():
        first, *rest = re.findall(r"[\w.$]+", line) or [""]
        if first in (".section", ".text", ".data", ".bss"):
            thread_local = first == ".section" and rest[0].startswith(".tbss")
        elif first == ".type":
            current = mentions.setdefault(rest[0], set())
        elif first == ".size" and thread_local:
            sizes[rest[0]] = int(rest[1])
        elif not first.startswith("."):
            current.update(rest)

    def reachable(name, seen):
        seen.add(name)
        for other in mentions[name]:
            if other in mentions and other not in seen:
                reachable(other, seen)
        return seen

    return {name: sum(sizes.get(part, 0) for part in reachable(name, set())) for name in kernels}


def _compile(*arguments, stdin=None):
    command = ["g++", *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if result.returncode:
        raise CompileError(result.stderr)
    return result.stdout


@cache
def _toolchain():
    files = [Path(__file__), *sorted(NATIVE.iterdir())]
    return (_compile("--version"), platform.machine(), *(file.read_text() for file in files))


def _cached(key, build):
    """The folder that `build` filled for this key. It appears whole or not at all."""
    root = Path(tempfile.gettempdir()) / f"gbgpu-emulator-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    if root.stat().st_uid != os.getuid():
        raise PermissionError(f"{root} belongs to another user; set TMPDIR to a folder of yours.")
    folder = root / hashlib.sha256(repr((_toolchain(), key)).encode()).hexdigest()[:32]
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            draft = Path(scratch) / "draft"
            draft.mkdir()
            build(draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():  # otherwise another process built it first
                    raise
    return folder
