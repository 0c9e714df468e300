"""The spectra of a training run's checkpoints, and their changes."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

from diagnostics.weights.analysis import Analyser
from diagnostics.weights.checkpoint import open_checkpoint
from diagnostics.weights.model import find_matrices
from diagnostics.weights.tables import Row, Table, change_tables, spectra_table


def analyse_run(
    checkpoints: Mapping[int, Path],
    label: Row,
    cache: Path | None = None,
    workers: int | None = None,
    device: str = "auto",
) -> dict[str, Table]:
    """The tables `spectra`, `changes`, `heads` and `concentration`, led by `label` and `step`.

    Each checkpoint after the first is compared with the `previous` one and with the `initial` one.
    """
    steps = sorted(checkpoints)
    models = [find_matrices(open_checkpoint(checkpoints[step])) for step in steps]
    analyser = Analyser(models, cache, workers, device)
    at = dict(zip(steps, analyser.spectra(), strict=True))
    pairs = [
        ({**label, "step": step, "reference": name}, at[step], at[reference])
        for before, step in pairwise(steps)
        for name, reference in (("previous", before), ("initial", steps[0]))
    ]
    differences = analyser.differences([(own, old) for _, own, old in pairs])
    compared = [(row, own, d) for (row, own, _), d in zip(pairs, differences, strict=True)]
    labels = [*label, "step"]
    spectra = spectra_table(labels, [({**label, "step": step}, at[step]) for step in steps])
    return {"spectra": spectra, **change_tables(labels, compared)}
