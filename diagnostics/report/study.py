"""Everything that a study's report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from diagnostics.comparison.audit import Audit
from diagnostics.comparison.design import Declaration


@dataclass(frozen=True, eq=False)
class StudyResults:
    #: The content of results/tables, by name.
    tables: Mapping[str, pd.DataFrame]
    audit: Audit
    design: Sequence[Declaration]
    labels: Mapping[str, str]
    #: The parameters that determine the results.
    settings: Mapping[str, Any]

    def is_follow_up(self, name: str) -> bool:
        """Whether the condition trains on instruction data."""
        return "refills" in self.tables and name in set(self.tables["refills"]["condition"])

    def declaration(self, name: str) -> Declaration:
        return next(declaration for declaration in self.design if declaration.name == name)
