"""Everything that a study's report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from diagnostics.comparison.audit import Audit
from diagnostics.comparison.design import Arm


@dataclass(frozen=True, eq=False)
class StudyResults:
    #: The content of results/tables, by name.
    tables: Mapping[str, pd.DataFrame]
    audit: Audit
    arms: Sequence[Arm]
    labels: Mapping[str, str]
    #: The parameters that determine the results.
    settings: Mapping[str, Any]

    def is_follow_up(self, name: str) -> bool:
        """Whether the condition trains on instruction data."""
        return "refills" in self.tables and name in set(self.tables["refills"]["condition"])

    def arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)
