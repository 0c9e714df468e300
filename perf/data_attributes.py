"""The join of attributes by id at two sizes: its time beside pandas', and its memory.

The rows are in random order, so every shard may need any of them.
"""

import argparse
import multiprocessing
import random
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from data_interventions import arrays
from data_interventions.attributes.files import Attributes
from data_interventions.attributes.join import BATCH, Join, Key
from data_interventions.config import Source
from data_interventions.sources.files import Files


def ours(path: Path, count: int) -> float:
    source, total = Source(attributes=(str(path),)), 0.0
    with arrays.scratch_in(path.parent):
        join = Join(Attributes.find(source, [], Files(path.parent), "source"))
    for first in range(0, count, BATCH):
        keys = [Key(n, f"<urn:uuid:{n:036d}>") for n in range(first, min(first + BATCH, count))]
        total += sum(values["quality"] for values in join.values(keys))
    join.finish()
    return total


def peer(path: Path, count: int) -> float:
    import pandas as pd

    records = pd.DataFrame({"id": [f"<urn:uuid:{n:036d}>" for n in range(count)]})
    scores = pd.read_json(path, lines=True)
    return float(records.merge(scores, how="left", on="id", validate="1:1")["quality"].sum())


def measured(name: str, path: Path, count: int) -> tuple[float, float, float]:
    """The sum of the scores, seconds of CPU, and the most memory that no mapped file backs."""
    peak, process = [0], psutil.Process()

    def watch() -> None:
        while True:
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    start = time.process_time()
    total = globals()[name](path, count)
    return total, time.process_time() - start, peak[0] / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ids", type=int, nargs="+", default=[200_000, 2_000_000])
    print("| Ids | Seconds | Memory | pandas' seconds | pandas' memory |\n|--:|--:|--:|--:|--:|")
    for count in parser.parse_args().ids:
        with tempfile.TemporaryDirectory() as folder:
            path, cells = Path(folder) / "scores.jsonl", []
            with path.open("w") as file:
                for n in random.Random(0).sample(range(count), count):
                    file.write(f'{{"id":"<urn:uuid:{n:036d}>","quality":{n % 8 / 8}}}\n')
            for name in ("ours", "peer"):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    total, seconds, memory = process.submit(measured, name, path, count).result()
                assert total == sum(n % 8 / 8 for n in range(count))
                cells += [f"{seconds:.1f}", f"{memory:,.0f} MB"]
        print(f"| {count:,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
