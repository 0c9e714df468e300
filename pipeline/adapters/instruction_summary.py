"""What the `instructions` stage tells later ones: its counts, and the benchmarks that it froze."""

from pathlib import Path
from typing import TYPE_CHECKING

from pipeline import specs
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import Format

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.layout import Layout, Run

#: Holds `categories` by benchmark, `counts` of records, and `overlapping` examples by benchmark.
SUMMARY = Format("benchmark-shadows-instructions", 1)


def instructions_fingerprint(study: "Study", run: "Run") -> str | None:
    """Stands for a follow-up's own benchmarks, which with the pool it determines. Else None."""
    is_follow_up = run.condition in study.follow_ups
    return fingerprint(specs.expected(study, "instructions")) if is_follow_up else None


def own_benchmarks(layout: "Layout") -> tuple[dict[str, Path], dict[str, str]]:
    """The folders and the categories of the benchmarks that only follow-ups have, by name."""
    categories = SUMMARY.read(layout.instructions / "summary.json")["categories"]
    return {name: layout.instructions / "tests" / name for name in categories}, categories
