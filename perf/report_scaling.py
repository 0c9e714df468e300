"""The time of the comparison and the report against the size of their tables.

    python perf/report_scaling.py

Exits with status 1 if time grows faster than the rows, or if the largest page passes 20 MB.
"""

import os
import sys
import tempfile
from pathlib import Path

from synthetic_study import CHECKPOINTS, ROLES, SyntheticStudy, design

#: Conditions, seeds and layers.
SIZES = ((5, 1, 2), (6, 3, 8), (12, 5, 8), (12, 5, 32))


def processor_time() -> float:
    """With that of the renderer, which is a process of its own."""
    return sum(os.times()[:4])


def measure(conditions: int, seeds: int, layers: int) -> tuple[float, float, float]:
    """The processor seconds of each stage, and the megabytes of the page."""
    with tempfile.TemporaryDirectory() as folder:
        study = SyntheticStudy(Path(folder), design(conditions), seeds, layers)
        start = processor_time()
        study.compare()
        compared = processor_time()
        study.report()
        reported = processor_time()
        size = (study.layout.results / "report.html").stat().st_size
    return compared - start, reported - compared, size / 1e6


def main() -> int:
    measure(*SIZES[0])  # imports, and the charting library
    print("| Conditions | Seeds | Layers | Spectra | compare | report | Page | Rows | Time |")
    print("|" + "--:|" * 9)
    before, met = None, True
    for conditions, seeds, layers in SIZES:
        rows = conditions * seeds * layers * len(ROLES) * len(CHECKPOINTS)
        compare, report, megabytes = measure(conditions, seeds, layers)
        growth = " | "
        if before:
            more_rows, more_time = rows / before[0], (compare + report) / before[1]
            growth, met = f"{more_rows:.1f}× | {more_time:.1f}×", met and more_time <= more_rows
        print(
            f"| {conditions} | {seeds} | {layers} | {rows:,} | {compare:.1f} s | {report:.1f} s "
            f"| {megabytes:.1f} MB | {growth} |"
        )
        before, met = (rows, compare + report), met and megabytes < 20
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
