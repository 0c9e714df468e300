"""The tables that a comparison consists of."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from shadows_core.errors import InputError


@dataclass(frozen=True, eq=False)
class Comparison:
    measurements: pd.DataFrame
    metrics: pd.DataFrame
    contrasts: pd.DataFrame
    verdicts: pd.DataFrame
    power: pd.DataFrame
    noise: pd.DataFrame
    missing: pd.DataFrame
    relations: pd.DataFrame
    separation: pd.DataFrame
    categories: pd.DataFrame

    @classmethod
    def from_tables(cls, tables: Mapping[str, pd.DataFrame]) -> "Comparison":
        names = [field.name for field in dataclasses.fields(cls)]
        if absent := [name for name in names if name not in tables]:
            raise InputError(f"The table {absent[0]}.csv is missing. Run `dvc repro` to make it.")
        return cls(**{name: tables[name] for name in names})

    def tables(self) -> dict[str, pd.DataFrame]:
        return dict(vars(self))
