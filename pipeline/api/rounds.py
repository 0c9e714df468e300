"""Adding to a study what one of its rounds has chosen."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from pipeline.api.configure import check_specs, configure
from pipeline.config.generated import matrix_for
from pipeline.config.ledger import Confirmation, Entry, Ledger, TrialScores
from pipeline.config.params import current_params, write_params
from pipeline.config.study import Study, parse_study
from pipeline.layout import Layout
from pipeline.upgrade import upgrade
from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError

#: Runs these stages of the study, here or on Slurm, and waits for them.
RunStages = Callable[[Study, Sequence[str]], None]


def append(layout: Layout, entry: Entry) -> Study:
    """Put the entry in the ledger, and its runs in the study. What is refused changes nothing.

    It is refused if `conf/` was edited since the round began: the results are of other settings.
    So is one that adds runs while the study has jobs.
    """
    params, earlier = current_params(layout), Ledger.read(layout)
    earlier.then(entry).write(layout)
    try:
        # Of all that is composed, only the list of runs depends on the ledger.
        listed = params | {"matrix": matrix_for(params, layout.root)}
        study = parse_study(listed, layout.root)
        if not isinstance(entry, TrialScores):  # which change no stage
            check_specs(study)
    except InputError:
        earlier.write(layout)
        raise
    if listed != params:
        upgrade(layout)
        write_params(layout, listed, params["conf_fingerprint"])
    return study


def add_conditions(
    layout: Layout,
    entry: Confirmation,
    conditions: Mapping[str, Mapping[str, Any]],
    command: str,
    replaces: Iterable[str] = (),
) -> Study:
    """Write conditions whose operations are the entry's, in place of the command's earlier ones."""
    header = f"# Written by `shadows {command} --confirm`."
    paths = {n: layout.conf / "conditions" / f"{n}.yaml" for n in (*conditions, *replaces)}
    earlier = {path: path.read_bytes() if path.exists() else None for path in paths.values()}
    for path, content in earlier.items():
        if content is not None and not content.startswith(header.encode()):
            raise InputError(f"{path} is yours, and would be overwritten. Rename it.")
    with layout.entered():
        number = len(append(layout, entry).ledger.entries)
        texts: dict[Path, bytes | None] = dict.fromkeys(earlier)
        for name, condition in conditions.items():
            text = yaml.safe_dump({**condition, "ledger": number}, default_flow_style=None)
            texts[paths[name]] = f"{header} Its operations are in ledger.json.\n{text}".encode()
        try:
            _put(texts)
            return configure(layout, [])
        except InputError:
            _put(earlier)
            raise


def _put(contents: Mapping[Path, bytes | None]) -> None:
    for path, content in contents.items():
        if content is None:
            path.unlink(missing_ok=True)
        else:
            with atomic_file(path) as scratch:
                scratch.write_bytes(content)
