"""An inspection's tables as the page shows them: short names, colours, and one point a layer."""

from collections.abc import Collection, Mapping

import pandas as pd

from diagnostics.report.charts import Axis, Colours
from diagnostics.report.page import Cell, Selector
from diagnostics.weights.inspection import Inspection
from diagnostics.weights.matrices import Key

LAYER = Axis("layer", "Layer", whole=True)
PART = Selector("part", "Part", "decoder")


class InspectionView:
    def __init__(self, inspection: Inspection) -> None:
        self.inspection = inspection
        # A name that the user chose stays whole; only paths and Hub names are shortened.
        short = short_names(inspection.models)
        self.names = {
            name: short[name] if name == analysed.model.origin else name
            for name, analysed in inspection.models.items()
        }
        self.colours = Colours.assign("model", self.names.values())
        self.spectra = self.table("spectra")
        self.changes = self.table("changes")

    def table(self, name: str) -> pd.DataFrame:
        table = self.inspection.table(name)
        named = [column for column in ("model", "reference") if column in table]
        return table.assign(**{column: table[column].map(self.names) for column in named})

    def model_cell(self, name: str, detail: str = "") -> Cell:
        return Cell(name, swatch=self.colours.of(name), detail=detail)

    def colours_in(self, rows: pd.DataFrame) -> Colours:
        return self.colours.only(rows["model"]) if len(rows) else self.colours


def short_names(names: Collection[str]) -> dict[str, str]:
    """The fewest last pieces of each path or Hub name that tell it from the others."""
    pieces = {name: name.rstrip("/").split("/") for name in names}

    def shortest(name: str) -> str:
        for length in range(1, len(pieces[name])):
            end = pieces[name][-length:]
            if all(other == name or pieces[other][-length:] != end for other in names):
                return "/".join(end)
        return name

    return {name: shortest(name) for name in names}


def by_layer(table: pd.DataFrame, measures: Collection[str]) -> pd.DataFrame:
    """A row for each role of each layer. The experts of a layer give their median."""
    numbers = table.astype(dict.fromkeys(measures, float))
    return numbers.groupby(_keys(table), sort=False)[list(measures)].median().reset_index()


def one_measure_a_row(layers: pd.DataFrame, titles: Mapping[str, str]) -> pd.DataFrame:
    """The columns in `titles` as `measure` and `value`, for a selector to choose among."""
    titled = layers.rename(columns=titles)
    return titled.melt(_keys(layers), list(titles.values()), "measure").dropna()


def _keys(table: pd.DataFrame) -> list[str]:
    return [name for name in ("model", "reference", "part", "layer", "role") if name in table]


def telling_roles(rows: pd.DataFrame) -> list[str]:
    """The paper's pair of an attention and an MLP matrix; the first two roles of other families."""
    chosen: list[str] = []
    for _, part in rows.groupby("part", sort=False):
        roles = list(part["role"].unique())
        known = [
            role for role in ("v_proj", "qkv_proj", "up_proj", "gate_up_proj") if role in roles
        ]
        chosen += known or roles[:2]
    return list(dict.fromkeys(chosen))


def matrix_name(key: Key) -> str:
    layer = "" if key.layer is None else f" layer {key.layer}"
    expert = "" if key.expert is None else f" expert {key.expert}"
    return f"{key.part}{layer}{expert} {key.role}"
