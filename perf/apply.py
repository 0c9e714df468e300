"""`shadows apply` beside datatrove's own reader, filter and writer, on one core.

Both keep 30% of the records by a field. Both write gzip with ISA-L at level 2, or Parquet with
Snappy. The text is that of the State of the Union addresses, in records of 2 kB on average. Time
and peak memory are then taken in a process of its own, at one and at ten times the shards.

    python perf/apply.py [--shards 4] [--megabytes 32] [--rounds 3]
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import tempfile
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from data_timing import Seconds, ratio, shown, timed
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader, ParquetReader
from datatrove.pipeline.writers import JsonlWriter, ParquetWriter
from datatrove.utils.logging import logger
from isal import igzip

from data_interventions.apply.recipe import Cutoff, DedupStep, FilterStep, Recipe, encoded
from data_interventions.config import Source
from data_interventions.sources.builtin import sotu_files, sotu_records
from pipeline.api.apply import apply

EDGE = 0.7
FILTER = FilterStep("filter", "top", {"field": "quality", "top": 1 - EDGE}, Cutoff(EDGE, 1.0))
NONE = encoded(np.empty(0, np.uint64))
RECIPE = Recipe(
    *("top", 0, (0.0, 1.0), (), Source(), 2048, (FILTER,), {}, {}),
    arrays=dict.fromkeys(("top.ties_kept", "top.ties_dropped", "dedup.dropped"), NONE),
)


def write_corpus(root: Path, shards: int, megabytes: float) -> None:
    text, rng = (
        " ".join(r.fields["text"] for r in sotu_records(sotu_files())),
        np.random.default_rng(0),
    )
    for shard in range(shards):
        sizes = rng.integers(200, 3800, int(megabytes * 500))
        starts = rng.integers(len(text) - 3800, size=len(sizes))
        rows = [
            {
                "id": f"{shard}-{n}",
                "text": text[at : at + size],
                "domain": "abc"[n % 3],
                "quality": rng.random(),
            }
            for n, (at, size) in enumerate(zip(starts, sizes, strict=True))
        ]
        for kind in ("jsonl.gz", "parquet"):
            (root / kind).mkdir(exist_ok=True)
        lines = b"".join(orjson.dumps(row) + b"\n" for row in rows)
        (root / f"jsonl.gz/{shard}.jsonl.gz").write_bytes(igzip.compress(lines, 2))
        pq.write_table(pa.Table.from_pylist(rows), root / f"parquet/{shard}.parquet")


def ours(recipe: Path, folder: Path, out: Path) -> None:
    apply(recipe, folder, out=out, tasks=1, say=lambda _: None)


def theirs(folder: Path, out: Path) -> None:
    logger.disable("datatrove")
    is_table = folder.name == "parquet"
    reader, writer = (ParquetReader, ParquetWriter) if is_table else (JsonlReader, JsonlWriter)
    kept = LambdaFilter(lambda document: document.metadata["quality"] >= EDGE)(
        reader(str(folder))()
    )
    deque(writer(str(out))(kept), maxlen=0)


def records_in(out: Path) -> tuple[int, float]:
    """With their megabytes on disk."""
    files = list(out.glob("[!.]*"))
    counts = (
        pq.read_metadata(file).num_rows
        if file.suffix == ".parquet"
        else igzip.decompress(file.read_bytes()).count(b"\n")
        for file in files
    )
    return sum(counts), sum(file.stat().st_size for file in files) / 1e6


def cost(recipe: Path, folder: Path, out: Path) -> tuple[Seconds, float]:
    seconds, status = timed(ours, recipe, folder, out), Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss starts at that of the parent
        return seconds, int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e3
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def compare(root: Path, kind: str, rounds: int) -> None:
    runs = {
        "apply": partial(ours, root / "filter.json"),
        "datatrove": theirs,
        "apply, after exact de-duplication": partial(ours, root / "dedup.json"),
    }
    times, results = {name: [] for name in runs}, {}
    for _ in range(rounds):
        for name, run in runs.items():
            times[name].append(timed(run, root / kind, root / "out"))
            results[name] = records_in(root / "out")
            shutil.rmtree(root / "out")
    assert results["apply"][0] == results["datatrove"][0]
    best = {name: np.min(seconds, axis=0) for name, seconds in times.items()}
    for name, seconds in best.items():
        size, speed = (
            "{:,} records in {:.1f} MB".format(*results[name]),
            ratio(best["datatrove"], seconds),
        )
        print(f"{kind}, {name}: {shown(seconds)}, {size}, speed {speed}")


def scale(root: Path, kind: str) -> None:
    for times in (1, 10):
        (folder := root / f"{kind}-{times}").mkdir()
        for copy in range(times):
            for file in (root / kind).iterdir():
                os.link(file, folder / f"{copy}-{file.name}")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, peak = process.submit(
                cost, root / "filter.json", folder, root / "out"
            ).result()
        shutil.rmtree(root / "out")
        print(f"{kind}, {len(list(folder.iterdir()))} shards: {shown(seconds)}, {peak:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=4)
    parser.add_argument("--megabytes", type=float, default=32, help="of text in each shard")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    pa.set_cpu_count(1)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_corpus(root, options.shards, options.megabytes)
        (root / "filter.json").write_text(RECIPE.text)
        steps = (DedupStep("dedup", "dedup", {}), FILTER)
        (root / "dedup.json").write_text(replace(RECIPE, steps=steps).text)
        for kind in ("parquet", "jsonl.gz"):
            compare(root, kind, options.rounds)
            scale(root, kind)
