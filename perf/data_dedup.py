"""Near de-duplication beside datasketch, on real text with planted duplicates.

Both go from texts in memory to the set of later copies, with word 5-grams, 128 permutations and
a threshold of 0.8. The truth is the exact Jaccard similarity. A planted duplicate has 0.85 or
more with its original, and a decoy at most 0.7.

    python perf/data_dedup.py [FILE...]
"""

import re
import sys
from pathlib import Path

import numpy as np
from data_pool import read_texts
from data_timing import clocks, ratio, shown
from datasketch import MinHash, MinHashLSH
from numpy.typing import NDArray

from data_interventions.text.minhash import near_duplicates, sketch

THRESHOLD = 0.8


def shingles(text: str) -> set[bytes]:
    words = re.findall(r"\w+", text.lower())
    return {" ".join(words[first : first + 5]).encode() for first in range(len(words) - 4)}


def edited(text: str, share: float, rng: np.random.Generator) -> str:
    words = text.split()
    for place in rng.choice(len(words), max(round(share * len(words)), 1), replace=False):
        words[place] = str(rng.choice(["quince", "zither", "marmot"]))
    return " ".join(words)


def plant(texts: list[str], rng: np.random.Generator) -> tuple[list[str], NDArray[np.bool_]]:
    """The texts with copies and decoys after them, and which are the copies."""
    texts = [text for text in dict.fromkeys(texts) if len(text.split()) > 100]
    planted, is_copy = [], [False] * len(texts)
    for original in rng.choice(len(texts), len(texts) // 2, replace=False):
        share = rng.uniform(0, 0.016) if rng.random() < 0.6 else rng.uniform(0.035, 0.1)
        text = edited(texts[original], share, rng)
        one, other = shingles(texts[original]), shingles(text)
        similarity = len(one & other) / len(one | other)
        if not 0.7 < similarity < 0.85:
            planted.append(text)
            is_copy.append(similarity > THRESHOLD)
    return texts + planted, np.array(is_copy)


def ours(texts: list[str]) -> NDArray[np.bool_]:
    sketches = sketch(texts, 5)
    return near_duplicates(lambda: [sketches], np.arange(len(sketches)), THRESHOLD)


def datasketch(texts: list[str]) -> NDArray[np.bool_]:
    index, later = MinHashLSH(THRESHOLD, 128), []
    for number, minhash in enumerate(MinHash.generator(map(shingles, texts), num_perm=128)):
        later.append(bool(index.query(minhash)))
        index.insert(number, minhash)
    return np.array(later)


if __name__ == "__main__":
    texts, truth = plant(read_texts(list(map(Path, sys.argv[1:]))), np.random.default_rng(0))
    print(f"{len(texts):,} texts, {sum(map(len, texts)) / 1e6:.1f} MB, {truth.sum():,} duplicates")
    seconds = {}
    for way in (ours, datasketch) * 2:
        start = clocks()
        found = way(texts)
        taken = clocks() - start
        seconds[way] = np.minimum(taken, seconds.get(way, taken))
        hits = (found & truth).sum()
        print(
            f"{way.__name__:12}{shown(taken)}, recall {hits / truth.sum():.4f}, "
            f"precision {hits / found.sum():.4f}"
        )
    print(f"ours is {ratio(seconds[datasketch], seconds[ours])} times as fast")
