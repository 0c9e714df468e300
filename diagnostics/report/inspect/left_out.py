"""What has no α, no partner or a doubtful one, and what was not analysed."""

import re
from collections import Counter

from diagnostics.report.inspect.view import InspectionView, matrix_name
from diagnostics.report.numbers import count, number
from diagnostics.report.page import Section, Table

_MOST_ROWS = 200


def left_out_section(view: InspectionView) -> Section:
    names, models = view.names, view.inspection.models
    not_fitted = [
        [names[model], matrix_name(key), measured.spectrum.reason]
        for model, analysed in models.items()
        for key, measured in analysed.measured.items()
        if measured.spectrum.reason
    ]
    mispaired, unpaired = [], []
    for (model, reference), difference in view.inspection.differences.items():
        pair = [names[model], names[reference]]
        mispaired += [
            [
                *pair,
                matrix_name(key),
                number(c.correlation),
                number(c.better_correlation),
                count(c.better_layer),
            ]
            for key, c in difference.changes.items()
            if c.better_layer is not None
        ]
        singles = Counter((_pattern(s.matrix.tensor.name), s.reason) for s in difference.unpaired)
        unpaired += [[*pair, *single, count(size)] for single, size in singles.items()]
    skipped = [
        [names[model], pattern, count(size)]
        for model, analysed in models.items()
        for pattern, size in Counter(map(_pattern, analysed.model.left_out)).items()
    ]
    tables = [
        _table(
            "mispaired",
            "Matrices that resemble another layer of the reference",
            "Layers were reordered, dropped or repeated. These matrices' changes are still "
            "measured against the layer with their own number, and so mean little.",
            [
                "Model",
                "Against",
                "Matrix",
                "r with its own layer",
                "r with the other",
                "Other layer",
            ],
            mispaired,
        ),
        _table(
            "not-fitted",
            "Matrices without α",
            "Shares and medians leave these out. Their rows in spectra.csv give the reason.",
            ["Model", "Matrix", "Reason"],
            not_fitted,
        ),
        _table(
            "unpaired",
            "Matrices without a partner",
            "They have spectra, but no changes. unpaired.csv lists each one.",
            ["Model", "Against", "Tensors", "Reason", "Matrices"],
            unpaired,
            words=4,
        ),
        _table(
            "not-analysed",
            "Tensors that were not analysed",
            "As in the paper, embeddings and output heads are left out; --embeddings adds them. "
            "Masks, biases and vectors are never analysed.",
            ["Model", "Tensors", "Number"],
            skipped,
            words=2,
        ),
    ]
    return Section("left-out", "Left out", tables)


def _pattern(tensor: str) -> str:
    return re.sub(r"(?<=\.)\d+(?=\.)", "*", tensor)


def _table(
    name: str, title: str, caption: str, header: list[str], rows: list[list[str]], words: int = 3
) -> Table:
    if len(rows) > _MOST_ROWS:
        caption += f" These are the first {_MOST_ROWS} rows of {len(rows):,}."
    return Table(name, title, caption, header, rows[:_MOST_ROWS], range(words), len(rows) > 8)
