"""The `gbgpu` command."""

import gc
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from gbgpu.cli import commands
from gbgpu.cli.bench import bench
from gbgpu.cli.demo import demo
from gbgpu.cli.doctor import doctor
from gbgpu.cli.messages import one_line, say

app = typer.Typer(
    help="Gradient-boosted trees on NVIDIA GPUs and on CPUs.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
_ON_FILES = (commands.train, commands.predict, commands.evaluate, commands.explain)
for command in (*_ON_FILES, bench, demo, doctor):
    app.command()(command)


def run(arguments: Sequence[str]) -> int:
    """Returns the exit status: 1 after an error, or 2 if the arguments make no command."""

    def show_warning(message: Any, *_: Any, **__: Any) -> None:
        say(f"gbgpu: warning: {one_line(message)}")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            return app(arguments or ["--help"], prog_name="gbgpu", standalone_mode=False) or 0
    except typer.TyperException as error:
        problem, status = getattr(error, "format_message", error.__str__)(), 2
    except OSError as error:
        problem, status = f"{error.filename}: {error.strerror}." if error.filename else error, 1
    except (ValueError, RuntimeError, MemoryError, ImportError) as error:
        problem, status = str(error) or type(error).__name__, 1
    say(f"gbgpu: {one_line(problem)}")
    return status


class _WithoutPandas:
    """Arrow imports pandas if it can, which is slow and of no use to any command."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The gbgpu command does without pandas.", name=name)


def main() -> None:
    # Unwinding removes a half-written file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.meta_path.insert(0, _WithoutPandas())
    # Modules are never garbage, so the collector is spared them: now, and on the way out.
    gc.freeze()
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
