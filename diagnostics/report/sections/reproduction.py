"""The commands, files and settings that reproduce a comparison."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from diagnostics.report.page import Block, Commands, Table, Text
from diagnostics.report.study import Origin, StudyResults
from diagnostics.runs.record import flatten


def reproduction(study: StudyResults) -> Iterator[Block]:
    if study.settings:
        yield from _commands(study.origin)
    caption = "The first 32 digits of each file's SHA-256."
    yield Table("sources", "The files compared", caption, ["File", "Hash"], study.sources, (0, 1))


def settings_table(study: StudyResults) -> Table:
    rows = [[key, _plain(value)] for key, value in flatten(study.settings)]
    caption = (
        "These keys are in params.yaml. With the same code and machine they give these tables."
    )
    return Table("settings", "Settings", caption, ["Key", "Value"], rows, (0, 1))


def _commands(origin: Origin) -> Iterator[Block]:
    text = f"This report was made by benchmark-shadows {origin.release}".rstrip() + "."
    if not origin.commit:
        text += " The study's folder had no commit, so start from a copy of its conf/."
    elif origin.modified:
        text += " The study's conf/ had changes beyond the commit below, so take a copy of it too."
    yield Text(f"{text} In the study's folder, these commands make it again.")
    yield Commands(
        [
            *[f"git checkout {origin.commit}"] * bool(origin.commit),
            shlex.join(["shadows", "configure", "--reset", *origin.overrides]),
            "dvc repro",
        ]
    )


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
