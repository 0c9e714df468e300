"""Taking out listed documents, such as the leads of `shadows explain`."""

import re
from dataclasses import dataclass

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Mask
from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from shadows_core.errors import InputError

#: The letter keeps YAML and spreadsheets from reading a number.
_HASH = re.compile("x[0-9a-f]{16}")


def spelt(text_hash: int) -> str:
    return f"x{text_hash:016x}"


@dataclass(frozen=True)
class Remove:
    """It goes by a document's text, and so also finds rewritten, mixed-in and inserted ones."""

    hashes: tuple[str, ...]

    def __post_init__(self) -> None:
        wrong = [one for one in self.hashes if not _HASH.fullmatch(one)]
        if wrong or not self.hashes:
            raise InputError(
                f"hashes has {repr(wrong[0]) if wrong else 'no entry'}. Give values of the column "
                "`hash` of leads.csv. To go by ids, use {op: filter, field: id, exclude: [...]}."
            )

    def listed(self, draw: Draw, context: Context) -> Mask:
        wanted = np.array([int(one[1:], 16) for one in self.hashes], np.uint64)
        return arrays.isin(context.registry.hashes(draw.documents), wanted)

    def apply(self, draw: Draw, context: Context) -> Draw:
        return context.drop(draw, self.listed(draw, context), "it is listed")
