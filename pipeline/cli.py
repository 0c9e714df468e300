"""The `shadows` command."""

import gc
import importlib
import os
import sys

import typer

from shadows_core.errors import InputError

#: Each is a module of `pipeline.commands`, with a function `command` or a Typer `app`.
_COMMANDS = {
    "Run a study": ("init", "configure", "plan", "submit", "status", "cancel", "fetch", "summary"),
    "Use one part alone": ("corpus", "inspect", "evaluate", "compare"),
    "Called by DVC and Slurm": ("stage", "job"),
}


def build_app(only: str | None = None) -> typer.Typer:
    """The command line; with `only`, just that command, which starts sooner."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(help="Controlled data-intervention experiments on language models.")(lambda: None)
    for panel, names in _COMMANDS.items():
        for name in names:
            if only not in (None, name):
                continue
            module = importlib.import_module(f"pipeline.commands.{name}")
            if hasattr(module, "app"):
                app.add_typer(module.app, name=name, rich_help_panel=panel)
            else:
                app.command(name, rich_help_panel=panel)(module.command)
    return app


def main() -> None:
    # Importing torch and transformers makes so many objects that collecting takes seconds.
    gc.set_threshold(200_000)
    # Idle OpenMP threads spin, which slows torch tenfold once another program takes a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")
    first = sys.argv[1] if len(sys.argv) > 1 else None
    known = any(first in names for names in _COMMANDS.values())
    try:
        build_app(first if known else None)(prog_name="shadows")
    except InputError as error:
        _refuse(str(error))
    except OSError as error:
        if error.filename is None and not error.strerror:
            raise
        place = f"{error.filename}: " if error.filename else ""
        _refuse(f"{place}{error.strerror}. Check the path, its permissions and the free space.")
    finally:
        gc.freeze()  # nor is there a point in collecting them at exit


def _refuse(message: str) -> None:
    typer.echo(f"Error: {message}", err=True)
    sys.exit(2)
