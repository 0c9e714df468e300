"""How often `shadows explain` puts a planted cause first, and how often it finds one in nothing.

    python perf/explain_planted.py STUDY WORK [--development]

STUDY is a finished default study with five or more seeds. Each run here goes on for a while from
an early checkpoint of its baseline, on a corpus that the pipeline's own operations make. A trial
has three seeds, and the trials of a group share their controls. Losses are kept in WORK.

A cause comes first if the first row of `slices.csv` has the planted sign, and is:
the word, or a token of it; the domain, or a field's bin that lies in it; the class of numbers, or a
number; a leaked passage, or its document. The ranking was fixed on `--development`, whose seeds
no other trial has.
"""

import argparse
import json
import random
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM

from data_interventions.corpus.build import build_corpus
from data_interventions.corpus.context import Setting
from data_interventions.corpus.exposure import Reading, Vocabulary
from data_interventions.corpus.recipe import Recipe
from data_interventions.corpus.registry import PoolRegistry
from data_interventions.corpus.view import Shape, open_corpus
from data_interventions.execution import ExecutionContext
from data_interventions.overlap import Overlap
from data_interventions.pool.store import Pool
from diagnostics.benchmarks.engine.model import Model
from diagnostics.benchmarks.evaluation import Scorer
from diagnostics.benchmarks.frozen import Frozen
from diagnostics.explain.attribution import Losses, attribute
from diagnostics.explain.slices import slices_of
from diagnostics.explain.text import TokenScorer
from diagnostics.weights.checkpoint import open_checkpoint
from pipeline.api.explain import ITEMS_SHARE
from pipeline.api.explain_data import Evidence
from pipeline.api.explain_records import Records
from pipeline.layout import Layout
from shadows_core.process import keep_freed_memory

START, RATE, SEEDS, NULLS, NULL_PAIRS = "step333", 0.003, 3, 3, 100
STEPS = 80
MODULE = Path(__file__).stem


def respell(document, word: str) -> str:
    return re.sub(rf"\b{word}\b", word[0] + word[:0:-1], document.text)


def corrupt(document, salt: int) -> str:
    rng = random.Random(f"{salt} {document.text}")
    return re.sub(r"\d", lambda _: rng.choice("0123456789"), document.text)


def trials(items, group, is_first, work):
    """Each trial's name, its operation, and what was planted."""
    rng = random.Random(group)
    counts = Counter(re.findall(r"(?<= )[a-z]{5,}\b", " ".join(i.options[0] for i in items)))
    words = sorted(word for word, count in counts.items() if count >= 8)
    domains = sorted({item.kind for item in items})
    words, domains = (words[::4], domains[1::2]) if is_first else (words, domains[::2])
    words = words if is_first else [w for place, w in enumerate(words) if place % 4]
    for word in rng.sample(words, 3):
        yield f"word-{word}", {"op": f"{MODULE}.respell", "word": word}, word
    for domain in domains:
        yield f"domain-{domain}", {"op": "filter", "field": "domain", "exclude": [domain]}, domain
    for salt in range(3):
        yield f"digits-{salt}", {"op": f"{MODULE}.corrupt", "salt": salt}, "numbers"
    for count in (2, 4, 8):
        leaked, path = rng.sample(items, count), work / f"leak-{group}-{count}.jsonl"
        path.write_text("".join(json.dumps({"text": i.options[0]}) + "\n" for i in leaked))
        operation = {"op": "insert", "times": 8, "source": {"paths": [str(path)]}}
        yield f"leak-{count}", operation, list(map(items.index, leaked))


class OnlyInThePool(Overlap):
    """Lets a leak through, and keeps the pool as clean as the control's."""

    def find(self, pool, execution):
        return (
            {} if "inserted" in pool.manifest.get("sources", ()) else super().find(pool, execution)
        )


class Bench:
    def __init__(self, study, work):
        self.study, self.work, self.pool = study, work, Pool(study / "work/pool")
        self.trunks = sorted((study / "runs/coverage").glob(f"*/{START}"))
        frozen = Frozen.read(study / "work/tasks/heldout_in_domain")
        self.scorer = TokenScorer(frozen, Scorer({}).encoder(open_checkpoint(self.trunks[0])))
        self.vocabulary, text = Vocabulary(self.pool.tokenizer), self.scorer.text
        opens = (self.vocabulary.opens_word(text.tokens) | text.opens_passage) & text.opens_piece
        self.records = replace(Records.of(text, Layout(study)), cache=work / "cache")
        token_counts = np.load(self.pool.folder / "token_counts.npy")
        self.kinds = slices_of(text, self.records.origins, opens, token_counts)

    def runs(self, group, name, operation=None, draw=0):
        """The losses and the histories of its seeds. `draw` gives them other documents."""
        bits, histories = [], []
        for place in range(SEEDS):
            folder = self.work / f"{group}" / f"{name}-{STEPS}" / f"{place}"
            if not (folder / "bits.npy").exists():
                corpus = self.corpus(folder, operation, 1000 * group + 10 * draw + place)
                trunk = self.trunks[(SEEDS * group + place) % len(self.trunks)]
                np.save(folder / "bits.npy", self.scorer.bits(Model(trained(trunk, corpus))))
            bits.append(np.load(folder / "bits.npy"))
            histories.append([(open_corpus(folder / "view", self.pool.folder), STEPS)])
        return np.array(bits), histories

    def corpus(self, folder, operation, seed):
        registry = PoolRegistry(self.pool, ExecutionContext(self.work / "cache"))
        overlap = OnlyInThePool(self.study / "work/overlap")
        lineage = [Recipe("control", ({"op": "balance"},))]
        lineage += [Recipe("planted", (operation,))] if operation else []
        setting = Setting(registry, overlap)
        shape = Shape(STEPS, 8, 128, shuffle_rows=True)
        return build_corpus(lineage, shape, seed, setting, folder / "view", folder / "proof")


def trained(checkpoint, corpus):
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = RATE * min((step + 1) / 8, 1, 2.5 * (1 - step / STEPS))
        batch = {name: torch.from_numpy(ids) for name, ids in corpus.batch(step).items()}
        logits = model(batch["input_ids"], use_cache=False).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["targets"].ravel()).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


def explained(bench, ours, theirs, leads=True):
    """The slices and the leads, as the command makes them."""
    text, pool = bench.scorer.text, bench.pool
    losses = Losses(ours[0], theirs[0], text.sizes)
    slices = attribute(losses, bench.kinds, "anytime", 1 - ITEMS_SHARE)
    if not leads:
        return slices, None
    evidence = Evidence(text, Reading([ours[1], theirs[1]]), bench.vocabulary, 10**7, bench.records)
    questions = evidence.questions(slices, bench.kinds, losses.changes.mean(0), [])
    return slices, evidence.leads(questions, pool.tokens)[0]


def judged(bench, kind, planted, first, leads):
    """Whether the cause comes first, whether it stands out, and the share of suspects with it."""
    suspects = leads[leads["suspected"].astype(bool)].drop_duplicates("hash")
    is_controls = suspects["control_exposures"] > suspects["exposures"]
    inside = bench.kinds[first["kind"]] == first["slice"]
    if kind == "leak":
        leaked = np.isin(bench.scorer.text.passages, planted)
        is_cause = first["kind"] in ("passage", "document") and leaked[inside].any()
        carries = ~is_controls & (suspects["exposures"] >= 8)
    else:
        which, label = {"word": "word", "domain": "domain", "digits": "token_class"}[kind], planted
        own = np.array([one.strip() == label for one in bench.kinds[which]])
        allowed = {"word": ("word", "token"), "digits": ("token_class", "token", "word")}
        is_cause = first["kind"] in allowed.get(kind, ("domain", "field:year"))
        is_cause = is_cause and own[inside].mean() > 0.5
        column, pattern = ("domain" if kind == "domain" else "text"), re.escape(label)
        carries = is_controls & suspects[column].str.contains(
            r"\d" if kind == "digits" else pattern
        )
    has_sign = (first["difference"] < 0) == (kind == "leak")
    is_first = bool(is_cause and has_sign)
    return is_first, is_first and bool(first["stands_out"]), carries.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--development", action="store_true")
    options = parser.parse_args()
    keep_freed_memory()
    (work := options.work.absolute()).mkdir(exist_ok=True)
    bench, results, nulls = Bench(options.study.absolute(), work), [], []
    for group in [0, 1, 2] if options.development else [3, 4]:
        items = bench.scorer.text.items
        for name, operation, planted in trials(items, group, not group, work):
            kind = name.partition("-")[0]
            ours = bench.runs(group, name, operation)
            slices, leads = explained(bench, ours, bench.runs(group, "control"))
            first = slices.iloc[0]
            results.append((kind, *judged(bench, kind, planted, first, leads)))
            print(
                group, name, *results[-1][1:], *first[["kind", "slice", "p_adjusted"]], flush=True
            )
    for group in (1, 2):
        draws = [bench.runs(group, "control")[0]]
        draws += [bench.runs(group, f"null-{n}", draw=n)[0] for n in range(1, NULLS + 1)]
        # Each seed's two runs are any two of its draws.
        rng, seeds = np.random.default_rng(group), range(SEEDS)
        for _ in range(NULL_PAIRS):
            picks = np.array([rng.permutation(len(draws))[:2] for _ in seeds])
            sides = [(np.array(draws)[picks[:, side], seeds],) for side in (0, 1)]
            nulls.append(explained(bench, *sides, leads=False)[0]["p_adjusted"].min() < 0.05)
    table = pd.DataFrame(results, columns=["cause", "first", "found", "suspects_with_the_cause"])
    print(table.groupby("cause").agg(["size", "mean"]).to_string())
    print(f"{sum(nulls)} of {len(nulls)} comparisons of two draws of documents have a finding.")


if __name__ == "__main__":
    main()
