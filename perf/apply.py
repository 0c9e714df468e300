"""`shadows apply` beside datatrove's own blocks, on one core.

Both keep 30% of the records by a field: alone, and as a default study has it, after exact
de-duplication and before decontamination. Both write gzip with ISA-L at level 2, or Parquet with
Snappy. The text is that of the State of the Union addresses, in records of 2 kB on average, of
which 5% are copies and 1% hold one of 2,000 test items. Every other record has a character beyond
ASCII. Time and peak memory are then taken in a process of its own, at one and at ten times the
shards.

    python perf/apply.py [--shards 4] [--megabytes 32] [--rounds 3]
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import tempfile
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from data_timing import Seconds, ratio, shown, timed
from datatrove.data import Document
from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter
from datatrove.pipeline.dedup import exact_dedup as exact
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader, ParquetReader
from datatrove.pipeline.writers import JsonlWriter, ParquetWriter
from datatrove.utils.logging import logger
from datatrove.utils.text import ngrams, simplify_text
from datatrove.utils.word_tokenizers import WordTokenizer
from isal import igzip
from xxhash import xxh64_intdigest

from data_interventions.apply.batch import piece_key
from data_interventions.apply.recipe import (
    Cutoff,
    DecontaminateStep,
    DedupStep,
    FilterStep,
    Recipe,
    encoded,
)
from data_interventions.config import DecontaminationConfig, Source
from data_interventions.overlap import PART, _patterns
from data_interventions.sources.builtin import bible_text, sotu_files, sotu_records
from data_interventions.sources.documents import id_hash
from pipeline.api.apply import apply

EDGE, OVERLAP = 0.7, DecontaminationConfig()
ITEMS = [" ".join(words) for words in np.reshape(bible_text().split()[:80_000], (2000, 40))]


def write_recipes(root: Path) -> None:
    keep = FilterStep("filter", "top", {"field": "quality", "top": 1 - EDGE}, Cutoff(EDGE, 1.0))
    clean = DecontaminateStep("decontaminate", "clean", ("bible",), OVERLAP.ngram, 5)
    patterns = _patterns([(item, item) for item in ITEMS], OVERLAP)[0]
    arrays = {
        **dict.fromkeys(("top.ties_kept", "top.ties_dropped"), np.empty(0, np.uint64)),
        # A study that has met a duplicate has the corpus searched for it.
        "dedup.dropped": np.array([piece_key("A copy.", "copy")], np.uint64),
        "dedup.dropped_ids": np.array([id_hash("copy")], np.uint64),
        "decontamination.patterns": patterns,
        "decontamination.parts": np.empty(0, PART),
    }
    recipe = Recipe("top", 0, (0.0, 1.0), (), Source(), 2048, (keep,), {}, {})
    recipe = replace(recipe, arrays={name: encoded(array) for name, array in arrays.items()})
    (root / "filter.json").write_text(recipe.text)
    steps = (DedupStep("dedup", "dedup", {}), keep, clean)
    (root / "default.json").write_text(replace(recipe, steps=steps).text)
    (root / "index").mkdir()
    theirs = decontamination(root)
    runs = (run for item in ITEMS for run in ngrams(simplify_text(item).split(), OVERLAP.ngram))
    hashes = [theirs.hash_func(" ".join(run)) for run in runs]
    np.array(hashes, "<u8").tofile(root / "index/bible.index.hashes")


def write_corpus(root: Path, shards: int, megabytes: float) -> None:
    text = " ".join(record.fields["text"] for record in sotu_records(sotu_files()))
    rng, earlier = np.random.default_rng(0), list[dict[str, object]]()
    for shard in range(shards):
        sizes, rows = rng.integers(200, 3800, int(megabytes * 500)), []
        for n, size in enumerate(sizes):
            at = rng.integers(len(text) - size)
            own = text[at : at + size] + " —" * (n % 2)
            own += f" {ITEMS[rng.integers(len(ITEMS))]}" * (n % 100 == 0)
            row = {"text": own, "domain": "abc"[n % 3], "quality": rng.random()}
            row = (earlier or rows)[n - 1] if n % 20 == 19 else row
            rows.append(row | {"id": f"{shard}-{n}"})
        for kind in ("jsonl.gz", "parquet"):
            (root / kind).mkdir(exist_ok=True)
        lines = b"".join(orjson.dumps(row) + b"\n" for row in rows)
        (root / f"jsonl.gz/{shard}.jsonl.gz").write_bytes(igzip.compress(lines, 2))
        pq.write_table(pa.Table.from_pylist(rows), root / f"parquet/{shard}.parquet")
        earlier = rows


def ours(recipe: Path, folder: Path, out: Path) -> None:
    apply(recipe, folder, out=out, tasks=1, say=lambda _: None)


class Spaces(WordTokenizer):
    """Faster than any of datatrove's own, whose default is spaCy."""

    word_tokenize = sent_tokenize = span_tokenize = staticmethod(str.split)


def decontamination(root: Path) -> NGramsDecontFilter:
    config = NGramsDecontConfig(n_grams=OVERLAP.ngram)
    step = NGramsDecontFilter(str(root / "index"), config, language=Spaces())
    step.hash_func = lambda text: xxh64_intdigest(text.encode())  # xxhash now takes only bytes
    return step


def text_of(document: Document) -> bytes:
    return document.text.encode()


def theirs(is_default: bool, folder: Path, out: Path) -> None:
    logger.disable("datatrove")
    is_table = folder.name == "parquet"
    reader, writer = (ParquetReader, ParquetWriter) if is_table else (JsonlReader, JsonlWriter)
    steps = [LambdaFilter(lambda document: document.metadata["quality"] >= EDGE)]
    if is_default:
        config, keys, found = exact.ExactDedupConfig(text_of), f"{out}/.keys", f"{out}/.found"
        exact.ExactDedupSignature(keys, config)(reader(str(folder))())
        exact.ExactFindDedups(keys, found, config, lines_to_buffer=4096)()
        steps = [exact.ExactDedupFilter(found, config), *steps, decontamination(folder.parent)]
    documents = reader(str(folder))()
    for step in (*steps, writer(str(out))):
        documents = step(documents)
    deque(documents, maxlen=0)


def records_in(out: Path) -> int:
    return sum(
        pq.read_metadata(file).num_rows
        if file.suffix == ".parquet"
        else igzip.decompress(file.read_bytes()).count(b"\n")
        for file in out.glob("[!.]*")
    )


def cost(recipe: Path, folder: Path, out: Path) -> tuple[Seconds, float]:
    seconds, status = timed(ours, recipe, folder, out), Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss starts at that of the parent
        return seconds, int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e3
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def compare(root: Path, kind: str, rounds: int) -> None:
    runs: dict[str, Callable[[Path, Path], None]] = {
        "apply, filter": partial(ours, root / "filter.json"),
        "datatrove, filter": partial(theirs, False),
        "apply, default": partial(ours, root / "default.json"),
        "datatrove, default": partial(theirs, True),
    }
    times, records = {name: [] for name in runs}, {}
    for _ in range(rounds):
        for name, run in runs.items():
            times[name].append(timed(run, root / kind, root / "out"))
            records[name] = records_in(root / "out")
            shutil.rmtree(root / "out")
    best = {name: np.min(seconds, axis=0) for name, seconds in times.items()}
    for name, seconds in best.items():
        print(f"{kind}, {name}: {shown(seconds)}, {records[name]:,} records")
    for own, other in (("filter", "filter"), ("default", "default"), ("default", "filter")):
        speed = ratio(best[f"datatrove, {other}"], best[f"apply, {own}"])
        print(f"{kind}, our {own} against their {other}: {speed} times as fast")
        assert own != other or records[f"apply, {own}"] == records[f"datatrove, {own}"]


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
        write_recipes(root)
        for kind in ("parquet", "jsonl.gz"):
            compare(root, kind, options.rounds)
            scale(root, kind)
