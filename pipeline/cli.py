"""The `shadows` command."""

import gc
import importlib
import sys
from typing import Annotated

import typer

from shadows_core.errors import InputError
from shadows_core.locations import refuse_secrets
from shadows_core.process import collect_rarely, spin_briefly

#: Each is a module of `pipeline.commands`, with a function `command` or a Typer `app`.
_COMMANDS = {
    "Run a study": (
        "doctor",
        "init",
        "configure",
        "plan",
        "submit",
        "status",
        "cancel",
        "fetch",
        "summary",
        "tune",
        "decide",
        "explain",
        "apply",
        "prune",
    ),
    "Use one part alone": (
        "corpus",
        "inspect",
        "evaluate",
        "detect",
        "compare",
        "import",
        "forecast",
        "mixture",
    ),
    "Called by DVC and Slurm": ("stage", "job"),
}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"benchmark-shadows {version('benchmark-shadows')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Controlled data-intervention experiments on language models."""


def build_app(only: str | None = None) -> typer.Typer:
    """The command line; with `only`, just that command, which starts sooner."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_options)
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
    collect_rarely()
    spin_briefly()
    first = sys.argv[1] if len(sys.argv) > 1 else None
    known = any(first in names for names in _COMMANDS.values())
    try:
        refuse_secrets(sys.argv)
        build_app(first if known else None)(prog_name="shadows")
    except InputError as error:
        _refuse(str(error))
    except MemoryError:
        _refuse("Memory ran out. Give the command more, or split its largest files or records.")
    except OSError as error:
        if error.filename is None and not error.strerror:
            raise
        place = f"{error.filename}: " if error.filename else ""
        _refuse(f"{place}{error.strerror}. Check the path, its permissions and the free space.")
    finally:
        gc.freeze()  # collecting at exit would take seconds more


def _refuse(message: str) -> None:
    typer.echo(f"Error: {message}", err=True)
    sys.exit(2)
