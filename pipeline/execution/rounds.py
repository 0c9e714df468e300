"""`decide` and `tune` submit in rounds, and are at work in between, when the study has no jobs.

Such a command holds a lock on a file that has its name. So the mark goes however the command ends,
and `shadows cancel` removes the file to end it.
"""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pipeline.execution.locks import exclusive
from pipeline.layout import Layout
from shadows_core.errors import InputError

#: The file's text, for that command and the executors that it starts.
_VARIABLE = "SHADOWS_ROUNDS"


@contextmanager
def in_rounds(layout: Layout, command: str) -> Iterator[None]:
    with ExitStack() as stack:
        with exclusive(layout, "submit"):
            refuse_rounds(layout, "and both would add runs")
            _path(layout).unlink(missing_ok=True)
            file = stack.enter_context(_path(layout).open("w", encoding="utf-8"))
            with suppress(OSError):  # a file system without `flock`, where others see only jobs
                fcntl.flock(file, fcntl.LOCK_EX)
            os.environ[_VARIABLE] = f"{command} {uuid.uuid4().hex}"
            stack.callback(os.environ.pop, _VARIABLE, None)
            print(os.environ[_VARIABLE], end="", file=file, flush=True)
        yield


def command_in_rounds(layout: Layout) -> str | None:
    """The one that is at work on the study, unless this process is a part of it."""
    with suppress(OSError), _path(layout).open(encoding="utf-8") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            if (text := file.read()) != os.environ.get(_VARIABLE):
                return text.partition(" ")[0] or None
    return None


def refuse_rounds(layout: Layout, consequence: str) -> None:
    if command := command_in_rounds(layout):
        raise InputError(
            f"`shadows {command}` is at work on this study, {consequence}. "
            "Wait for it, or end it (`shadows cancel`)."
        )


def cancel_rounds(layout: Layout) -> str | None:
    """Let it submit nothing more; give its name."""
    command = command_in_rounds(layout)
    _path(layout).unlink(missing_ok=True)
    return command


def rounds_are_cancelled(layout: Layout) -> bool:
    """Of the command that this process is a part of, if any."""
    if not (own := os.environ.get(_VARIABLE)):
        return False
    with suppress(FileNotFoundError):
        return _path(layout).read_text(encoding="utf-8") != own
    return True


def _path(layout: Layout) -> Path:
    return layout.jobs / "rounds.flock"
