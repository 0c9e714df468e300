"""The files, settings, versions and hashes that reproduce a comparison."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from diagnostics.report.numbers import count
from diagnostics.report.page import Block, Commands, Table, Text
from diagnostics.report.study import Origin, StudyResults
from diagnostics.runs.record import flatten

_HASH_DIGITS = 12


def reproduction(study: StudyResults) -> Iterator[Block]:
    if study.settings:
        yield from _commands(study.origin)
    caption = "The first 32 digits of each file's SHA-256."
    yield Table("sources", "The files compared", caption, ["File", "Hash"], study.sources, (0, 1))
    yield _runs(study)
    yield _environment(study)
    rows = [[key, _plain(value)] for key, value in flatten(study.settings)]
    caption = (
        "These keys are in params.yaml. With the same code and machine they give these tables."
    )
    yield Table("settings", "Settings", caption, ["Key", "Value"], rows, (0, 1), folded=True)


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


def _runs(study: StudyResults) -> Table:
    hashes = ("initial_weights", "tokenizer", "batches")
    rows = [
        [
            run.condition,
            str(run.seed),
            *map(count, (run.steps, run.tokens, run.changed_batches)),
            *(run.hashes[name][:_HASH_DIGITS] for name in hashes),
            *(digest[:_HASH_DIGITS] for digest in (run.spec_fingerprint, run.code)),
        ]
        for run in study.audit.runs
    ]
    header = ["Condition", "Seed", "Steps", "Tokens", "Changed batches"]
    header += ["Initial weights", "Tokenizer", "Batches", "Settings", "Code"]
    caption = f"The first {_HASH_DIGITS} digits of each hash. Changed is against the control."
    return Table("runs", "Runs and their hashes", caption, header, rows, folded=True)


def _environment(study: StudyResults) -> Table:
    seen: dict[str, dict[str, None]] = {}
    for run in study.audit.runs:
        for key, value in flatten(run.versions | run.hardware):
            seen.setdefault(key, {})[_plain(value)] = None
    rows = [[key, "; ".join(values)] for key, values in seen.items()]
    caption = "As the runs recorded them. Several values mean that the runs differ."
    title = "Versions and hardware"
    return Table("versions", title, caption, ["Name", "Value"], rows, (0, 1), folded=True)


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
