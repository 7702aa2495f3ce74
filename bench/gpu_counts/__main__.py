"""Prints the counts as Markdown tables."""

import argparse
from collections.abc import Iterator
from dataclasses import replace

from bench.emulation import emulator
from bench.gpu_counts.compiler import ARCHITECTURES, resources, sources_of
from bench.gpu_counts.rounds import count_workload, scaled_down
from bench.tables import Row, markdown
from bench.workloads import WORKLOADS, Workload
from gbgpu.backends.cuda import tuning

_ROWS = 20_000  # enough for 16-bit gradients
_WARP = 32
_SAMPLED = {"subsample": 0.8, "colsample_bynode": 0.8, "eval_metric": "log_loss"}


def _workloads() -> Iterator[tuple[str, Workload]]:
    for name in ("tall", "wide", "multiclass"):
        deep = replace(WORKLOADS[name], trees=WORKLOADS["tall"].trees)
        yield name, scaled_down(deep, _ROWS)
        yield f"{name}, sampled, metric", scaled_down(deep, _ROWS, **_SAMPLED)
    yield "tall, AUC", scaled_down(WORKLOADS["tall"], _ROWS, eval_metric="auc")
    yield "best-first", scaled_down(WORKLOADS["best-first"], _ROWS)
    yield "leaf search", scaled_down(WORKLOADS["tall"], _ROWS, step="leaf_search")
    yield "sparse", scaled_down(replace(WORKLOADS["sparse"], features=2000, density=0.01), _ROWS)


def _round_rows() -> Iterator[Row]:
    for name, workload in _workloads():
        with emulator(counts_atomics=True) as stand_in:
            counts = count_workload(stand_in, workload)
        n_values = counts.histogram_rows * workload.features * (workload.density or 1)
        issued = round(_WARP * counts.shared_instructions / n_values, 2)
        yield {
            "Workload": name,
            "Waits": counts.waits,
            "Launches": counts.launches,
            "With changed arguments": counts.changed_launches,
            "Allocations": counts.allocations,
            "Uploads": counts.uploads,
            "Shared atomics per value": round(counts.shared_atomics / n_values, 2),
            "Global atomics per value": round(counts.global_atomics / n_values, 2),
            # The emulator only estimates these two where atomics are conditional.
            "Warp instructions per 32 values": None if workload.density else issued,
            "Bank conflicts": None if workload.density else counts.bank_conflicts,
        }


def _kernel_rows() -> Iterator[Row]:
    for kernel, shape in tuning.SHAPES.items():
        found = {
            architecture: [resources(source, architecture) for source in sources_of(kernel)]
            for architecture in ARCHITECTURES
        }
        every = [each for variants in found.values() for each in variants]
        yield {
            "Kernel": kernel,
            "Threads": shape.threads,
            **{f"Registers, {a}": max(each.registers for each in found[a]) for a in found},
            "Stack bytes": max(each.stack_bytes for each in every),
            "Spill bytes": max(each.spill_bytes for each in every),
            "Compare-and-swap loops": max(each.swap_loops for each in every),
        }


_TABLES = {
    "rounds": (f"One round in the emulator, on {_ROWS:,} rows", _round_rows),
    "kernels": ("Each kernel under NVRTC: the most of any variant", _kernel_rows),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_counts")
    parser.add_argument("--only", choices=_TABLES, help="print this table alone")
    only = parser.parse_args().only
    print("These are counts, not timings. No GPU is used.")
    for title, rows in [_TABLES[only]] if only else _TABLES.values():
        print(f"\n{title}\n\n{markdown(list(rows()))}", end="", flush=True)


if __name__ == "__main__":
    main()
