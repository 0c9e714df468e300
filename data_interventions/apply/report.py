"""What became of a corpus, beside what became of the sample; and a mixture's lists of weights."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist

import yaml

from data_interventions.apply.batch import KEPT, NO_TEXT, READ, WRITTEN
from data_interventions.apply.recipe import Recipe, ResampleStep
from data_interventions.text.words import normalised

#: The chance of any flag, where the sample is a random part of the corpus.
FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class DomainCounts:
    domain: str
    read: int
    no_text: int
    duplicates: int
    test_items: int
    #: Different records, and all their copies.
    kept: int
    written: int
    #: Of the records that the recipe's other steps judged.
    share_kept: float
    sample_records: int
    sample_share_kept: float
    #: Empty, or how it differs from the sample beyond sampling noise.
    drift: str


def differ(share: float, count: float, other: float, other_count: float, tests: int) -> bool:
    """Two proportions, by the pooled z test with Yates's correction, as one of so many tests."""
    if not count or not other_count:
        return False
    pooled = (share * count + other * other_count) / (count + other_count)
    inverse = 1 / count + 1 / other_count
    noise = math.sqrt(max(pooled * (1 - pooled), 0) * inverse)
    z = NormalDist().inv_cdf(1 - FALSE_ALARMS / tests / 2)
    return abs(share - other) - inverse / 2 > z * noise


def by_domain(recipe: Recipe, counts: Mapping[tuple[str, str], int]) -> list[DomainCounts]:
    domains, spellings = defaultdict[str, Counter[str]](Counter), dict[str, str]()
    for (what, name), count in counts.items():
        domains[normalised(name)][what] += count
        spellings.setdefault(normalised(name), name)
    labels = sorted(domains.keys() | recipe.sample.keys())
    total = sum(own[READ] - own[NO_TEXT] for own in domains.values())
    in_sample = sum(sampled.records for sampled in recipe.sample.values())
    # Such a step's rates give the weights only to domains of the sizes that the sample had.
    weighs = any(isinstance(s, ResampleStep) and s.domains and not s.copies for s in recipe.steps)
    tests, rows = len(labels) * (1 + weighs), []
    for label in labels:
        own, sampled = domains[label], recipe.sample.get(label)
        left = usable = own[READ] - own[NO_TEXT]
        share, removed = 1.0 if usable else math.nan, Counter[str]()
        for op, key in ((step.op, step.key) for step in recipe.steps):
            if op not in ("dedup", "decontaminate") and left:
                share *= 1 - own[key] / left
            left -= own[key]
            removed[op] += own[key]
        drift = ""
        if sampled is None:
            drift = "not in the sample" * bool(usable)
        elif differ(share, usable, sampled.kept, sampled.judged, tests):
            drift = f"keeps {'more' if share > sampled.kept else 'less'} than the sample"
        elif weighs and differ(usable / max(total, 1), total, sampled.share, in_sample, tests):
            drift = f"{usable / total:.1%} of the records, and {sampled.share:.1%} in the sample"
        numbers = (own[READ], own[NO_TEXT], removed["dedup"], removed["decontaminate"])
        theirs = (sampled.records, sampled.kept) if sampled else (0, math.nan)
        name = spellings.get(label, label)
        rows.append(DomainCounts(name, *numbers, own[KEPT], own[WRITTEN], share, *theirs, drift))
    return rows


def weight_lists(weights: Mapping[str, float]) -> dict[str, str]:
    """By file name. Each domain's tokens are taken to lie under its name, made fit for a path."""
    paths: dict[str, float] = {}
    for name, weight in weights.items():
        path = re.sub(r"[^\w-]+", "_", name) or "unlabelled"
        while path in paths:
            path += "_"
        paths[path] = weight
    sources = [
        {"source_name": path, "target_ratio": weight, "paths": [f"{path}/*.npy"]}
        for path, weight in paths.items()
    ]
    return {
        "megatron.blend": "".join(f"{w:.9g} {path}_text_document\n" for path, w in paths.items()),
        "olmo.yaml": yaml.safe_dump({"sources": sources}, sort_keys=False, allow_unicode=True),
    }
