"""Everything that the page of a comparison is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from diagnostics.runs.audit import Audit
from diagnostics.runs.design import Declaration

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Origin:
    """What it takes to make the study again."""

    #: The version of benchmark-shadows, and its commit where that is known.
    release: str = ""
    #: The commit of the study's repository, if it has one.
    commit: str = ""
    #: Whether the study's settings differ from that commit's.
    modified: bool = False
    overrides: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class StudyResults:
    """Of a study, of several, of an import or of a long table. Each fills in what it knows."""

    #: The tables of the comparison and of its runs, by name.
    tables: Mapping[str, "pd.DataFrame"]
    #: That of a long table has no runs.
    audit: Audit
    design: Sequence[Declaration]
    labels: Mapping[str, str]
    #: Of a single study: the parameters that determine the results.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: What each condition is, in a line.
    descriptions: Mapping[str, str] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    #: The name and the fingerprint of each file that was read.
    sources: Sequence[tuple[str, str]] = ()
    #: Of a long table: the place of each row with no value, and the columns that were not read.
    without_value: Sequence[str] = ()
    unused: Sequence[str] = ()
    #: From `shadows explain`: an `effect` as it then was, and `where` it lies, in words.
    explained: Sequence[Mapping[str, Any]] = ()

    @property
    def is_audited(self) -> bool:
        return bool(self.audit.runs or self.audit.imported)

    def is_fine_tuning(self, name: str) -> bool:
        return self.declaration(name).kind == "fine_tuning"

    def declaration(self, name: str) -> Declaration:
        return next(declaration for declaration in self.design if declaration.name == name)
