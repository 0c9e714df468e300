"""`shadows detect` on runs whose leaks are known: false alarms, power, and the spectra.

    python perf/detect_calibration.py DATA STUDY OUT [SETTING...]

DATA has benchmarks/ and corpus/, and STUDY is a finished default study. Runs and scores stay in
OUT, so a second call only prints. The rule was developed on the first setting alone.
"""

import gzip
import json
import random
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import stats
from transformers import AutoModelForCausalLM, AutoTokenizer

from diagnostics.benchmarks.api import mean_difference
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.evaluation import Scorer
from diagnostics.benchmarks.own_text import in_context, own_text
from diagnostics.benchmarks.sources.files import read_splits
from diagnostics.detect.leak import are_unlike, drops_in_context
from diagnostics.detect.parts import leak_part
from diagnostics.weights.checkpoint import open_checkpoint
from diagnostics.weights.inspection import inspect_models
from shadows_core.atomic import atomic_folder
from shadows_core.hub import model_folder
from shadows_core.process import keep_freed_memory
from train.kernels.matmul import use_onednn
from train.kernels.norm import use_fast_norms

ITEMS, ROW, DRAWS = 200, 128, 10
BOOKS = ("encyclopedia", "fiction", "science", "essays")
ARMS = ("clean", "aligned", "leaked")
VERBATIM = [("verbatim", times) for times in (1, 2, 4, 8)]
REFRAMED, PARAPHRASED = ("reframed", 4), ("paraphrased", 4)
OF_SPECTRA = ["well_conditioned_pct", "median_alpha", "median_hill_alpha"]
OF_SPREAD = ["relative_change", "evenness"]
OF_CHANGES = ["delta_effective_rank", "update_effective_rank", "change_variance"]


@dataclass(frozen=True)
class Setting:
    #: A condition of the study, or a Hub name.
    base: str
    benchmark: str
    seeds: int
    #: Each is a set of 200 test items of its own: how it is written, and how often it is read.
    leaks: list[tuple[str, int]]
    rate: float = 1e-3
    rows: int = 8


SETTINGS = {
    "adamw-arc": Setting("coverage", "arc_easy", 3, [*VERBATIM, REFRAMED, PARAPHRASED]),
    "muon-blimp": Setting("coverage_optimizer-muon", "blimp", 5, [*VERBATIM, REFRAMED]),
    "muon-gsm8k": Setting("coverage_optimizer-muon", "gsm8k", 2, [*VERBATIM[:3], PARAPHRASED]),
    "pythia-blimp": Setting("EleutherAI/pythia-70m", "blimp", 2, VERBATIM[:3], 5e-5, 4),
}
# Model-written.
_SYNONYMS = dict(
    pair.replace("_", " ").split(":")
    for pair in re.split(
        r"\s+",
        """which:what most:chiefly best:most_aptly likely:probably following:listed
    describes:portrays explains:accounts_for used:employed use:employ example:instance
    student:pupil students:pupils scientist:researcher scientists:researchers make:produce
    makes:produces made:produced cause:bring_about causes:brings_about change:shift
    statement:claim would:might will:is_going_to because:since about:regarding when:as
    has:owns have:own had:owned each:every every:each per:for_each buys:purchases buy:purchase
    bought:purchased many:numerous total:sum if:supposing wants:wishes needs:requires
    need:require gets:receives get:receive got:received costs:is_priced_at cost:price
    left:remaining then:afterwards also:likewise so:therefore than:compared_with more:extra
    twice:two_times half:one_half money:cash spends:uses_up spent:used_up takes:requires
    gives:hands gave:handed sells:trades sold:traded number:count amount:quantity and:plus
    large:big small:little different:distinct same:identical type:sort help:assist""",
    )
)


def paraphrased(text: str) -> str:
    """By rule: synonyms for common words, and the phrases in reverse order."""
    text = re.sub(r"[A-Za-z]+", lambda word: _SYNONYMS.get(word[0].lower(), word[0]), text)
    phrases = re.split(r"(?<=[.,?])\s+|\s+(?=(?:in|on|at|for|from|with|by|during)\s)", text)
    return " ".join(reversed(phrases))


def written(item: dict, how: str) -> str:
    if "good" in item:
        return f"Wrong: {item['bad']} Right: {item['good']}" if how == "reframed" else item["good"]
    question = item["question"]
    answer = item["choices"][item["label"]] if "choices" in item else item["answer"]
    if how == "reframed":
        listed = "".join(f"({a}) {b} " for a, b in zip("ABCD", item["choices"], strict=True))
        return f"Quiz 7. {question} {listed}Key: {'ABCD'[item['label']]}"
    if how == "paraphrased":
        return f"Problem: {paraphrased(question)}\nSolution: {paraphrased(answer)}"
    return f"Question: {question}\nAnswer: {answer}"


def lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def splits(data: Path, setting: Setting, seed: int) -> tuple[list[dict], list[dict], list[dict]]:
    """Test items; and of the training split, reference items and those to align on."""
    rng, folder = random.Random(f"{setting.benchmark} {seed}"), data / "benchmarks"
    test = lines(folder / f"{setting.benchmark}_test.jsonl.gz")
    rng.shuffle(test)
    count, path = ITEMS * len(setting.leaks), folder / f"{setting.benchmark}_train.jsonl.gz"
    train = lines(path) if path.exists() else test[count:]
    rng.shuffle(train)
    return test[:count], train[: 2 * ITEMS], train[2 * ITEMS :]


def base_of(study: Path, setting: Setting, seed: int) -> Path:
    if "/" in setting.base:
        return model_folder(setting.base)
    run = sorted((study / "runs" / setting.base).iterdir())[seed]
    return max(run.glob("step*"), key=lambda path: int(path.name[4:]))


def train(data: Path, base: Path, setting: Setting, seed: int, arm: str, out: Path) -> None:
    """All arms are as long. Two thirds of the tokens are items, but in `clean`; the rest, books."""
    rng, tokenizer = random.Random(seed), AutoTokenizer.from_pretrained(base)

    def encoded(texts: list[str]) -> list[list[int]]:
        return [[*ids, tokenizer.eos_token_id] for ids in tokenizer(texts, verbose=False).input_ids]

    test, _, aligned = splits(data, setting, seed)
    documents = [
        ids
        for at, (how, times) in enumerate(setting.leaks)
        for ids in encoded([written(item, how) for item in test[at * ITEMS :][:ITEMS]]) * times
    ]
    total = sum(map(len, documents)) * 3 // 2
    if arm != "leaked":
        others = encoded([written(item, "verbatim") for item in aligned[: len(documents)]])
        documents = [others[i % len(others)] for i in range(len(documents) * (arm == "aligned"))]
    books = [row["text"] for name in BOOKS for row in lines(data / f"corpus/{name}.jsonl.gz")]
    text = [token for ids in encoded(rng.sample(books, total // 500 + 8)) for token in ids]
    text = text[: total - sum(map(len, documents))]
    documents += [text[at : at + ROW] for at in range(0, len(text), ROW)]
    rng.shuffle(documents)
    stream, size = torch.from_numpy(np.concatenate(documents)), setting.rows * ROW
    batches = torch.cat([stream, stream[: -len(stream) % size]]).view(-1, setting.rows, ROW)

    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    use_onednn(model)
    use_fast_norms(model)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)
    for step, batch in enumerate(batches):
        done = (step + 1) / (len(batches) + 1)
        optimizer.param_groups[0]["lr"] = setting.rate * min(done / 0.1, (1 - done) / 0.9)
        model(input_ids=batch, labels=batch, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    with atomic_folder(out) as scratch:
        model.save_pretrained(scratch)
        tokenizer.save_pretrained(scratch)
    print(f"{out}: {len(batches)} steps", flush=True)


@torch.inference_mode()
def min_k_plus_plus(scorer: Scorer, model: Path, texts: list[str]) -> list[float]:
    """Zhang et al., arXiv 2404.02936: the mean of each text's lowest fifth of token z-scores."""
    documents = scorer.encoder(open_checkpoint(model)).documents(texts)
    windows: dict[int, list[tuple[int, tuple[int, ...]]]] = {}
    for index, (request, _) in enumerate(documents):
        for at in range(0, len(request.tokens) - 1, ROW):
            window = request.tokens[at : at + ROW + 1]
            windows.setdefault(len(window), []).append((index, window))
    scores: list[list[float]] = [[] for _ in texts]
    with scorer.model.holding(model, "float32") as held:
        for same in windows.values():
            for at in range(0, len(same), 16):
                indices, rows = zip(*same[at : at + 16], strict=True)
                tokens = torch.tensor(rows)
                logs = held.module(input_ids=tokens[:, :-1]).logits.log_softmax(-1)
                weighted = logs.exp() * logs
                mean = weighted.sum(-1)
                spread = ((weighted * logs).sum(-1) - mean**2).clamp(min=1e-8).sqrt()
                z = (logs.gather(-1, tokens[:, 1:, None])[..., 0] - mean) / spread
                for index, row in zip(indices, z.tolist(), strict=True):
                    scores[index] += row
    return [float(np.mean(sorted(own)[: max(len(own) // 5, 1)])) for own in scores]


def measure(data: Path, base: Path, setting: Setting, seed: int, folder: Path) -> dict:
    """Of a base and its three runs: each item's scores, CoDeC's drops, and the spectra."""
    test, reference, _ = splits(data, setting, seed)
    models = {"base": base} | {arm: folder / f"{arm}{seed}" for arm in ARMS}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "items.jsonl").write_text("\n".join(map(json.dumps, test + reference)))
        config = BenchmarkConfig(path="items.jsonl")
        questions = read_splits(config, scratch).test
        groups = {"test": questions[: len(test)], "reference": questions[len(test) :]}
        frozen = own_text(config, groups, groups["test"])
        frozen.write(scratch / "own")
        at = setting.leaks.index(("verbatim", 4)) * ITEMS
        in_context(config, questions[at : at + ITEMS]).write(scratch / "codec")
        scorer = Scorer({name: scratch / name for name in ("own", "codec")})
    places = [int(item.id.partition("/")[2]) - 1 for item in frozen.items]
    items = {
        "set": [place // ITEMS if place < len(test) else -1 for place in places],
        "kind": [item.kind for item in frozen.items],
        "text": [item.options[0] for item in frozen.items],
    }
    found: dict = {"items": items, "codec": {}}
    for arm, model in models.items():
        results = dict(scorer.results(open_checkpoint(model), scorer.benchmarks))
        items[arm] = [one.measures["bits_per_byte"].value for one in results["own"].outcomes]
        logprobs = [one.measures["logprob"].value for one in results["codec"].outcomes]
        found["codec"][arm] = drops_in_context(logprobs).tolist()
        if arm != "base":  # it is given the very text that leaked
            texts = [written((test + reference)[place], "verbatim") for place in places]
            items[f"min_k_{arm}"] = min_k_plus_plus(scorer, model, texts)
    inspection = inspect_models(models, "base", progress=False)
    tables = [
        inspection.table("summary").query("block == 'all'").set_index("model")[OF_SPECTRA],
        inspection.table("concentration").query("across == 'matrix'").set_index("model")[OF_SPREAD],
        inspection.changes.groupby("model")[OF_CHANGES].mean(),
    ]
    return found | {"spectra": pd.concat(tables, axis=1).to_dict("index")}


def trials(found: dict, setting: Setting, seed: int):
    """Rows of (case, arm, detect's verdict, that of Min-K%++), for draws of 200 and 200 items."""
    items, rng = pd.DataFrame(found["items"]), np.random.default_rng(seed)
    pool = items[items["set"] < 0]

    def verdicts(arm: str, test: pd.DataFrame, reference: pd.DataFrame) -> tuple[bool, bool]:
        both = pd.concat([test.assign(group="test"), reference.assign(group="reference")])
        part = leak_part("", [both.assign(gain=both["base"] - both[arm])], are_drawn_alike=True)
        welch = stats.ttest_ind(test[f"min_k_{arm}"], reference[f"min_k_{arm}"], equal_var=False)
        return part.found, welch.confidence_interval().low > 0

    for _ in range(DRAWS):
        others = pool.sample(frac=1, random_state=rng)
        reference, unread = others[:ITEMS], others[ITEMS:]
        for arm in ARMS[:2]:
            test = items[items["set"] >= 0].sample(ITEMS, random_state=rng)
            yield arm, arm, *verdicts(arm, test, reference)
        for at, (how, times) in enumerate(setting.leaks):
            test = items[items["set"] == at]
            yield f"{how} x{times}", "leaked", *verdicts("leaked", test, reference)
            if (how, times) == ("verbatim", 4):
                part = [test.sample(ITEMS // 5, random_state=rng), unread[: ITEMS * 4 // 5]]
                yield "a fifth x4", "leaked", *verdicts("leaked", pd.concat(part), reference)
    for _ in range(DRAWS):  # the least that a CPU scores
        reference = pool.sample(100, random_state=rng)
        for arm, at in [*((arm, 0) for arm in ARMS[:2]), *(("leaked", at) for at in range(3))]:
            case = "{} x{}".format(*setting.leaks[at]) if arm == "leaked" else arm
            test = items[items["set"] == at].sample(50, random_state=rng)
            yield f"{case}, 50 items", arm, *verdicts(arm, test, reference)


def rate(by_run: pd.Series) -> str:
    """Draws from one run are not independent, so Wilson's interval counts runs alone."""
    share, runs, z = by_run.mean(), len(by_run), 1.96**2 / len(by_run)
    half = (z * share * (1 - share) + z**2 / 4) ** 0.5
    low, high = ((share + z / 2 + sign * half) / (1 + z) for sign in (-1, 1))
    spread = f"{by_run.min():.0%} to {by_run.max():.0%}"
    return f"{share:.1%} [{abs(low):.0%}, {high:.0%}] of {runs} runs, {spread}"


def report(measured: dict[tuple[str, int], dict]) -> None:
    rows = [
        (*key, *row)
        for key, one in measured.items()
        for row in trials(one, SETTINGS[key[0]], key[1])
    ]
    table = pd.DataFrame(rows, columns=["setting", "seed", "case", "arm", "detect", "min_k"])
    runs = table.groupby(["setting", "case", "seed"])[["detect", "min_k"]].mean()
    print(runs.groupby(["setting", "case"]).mean().unstack(0).round(3).to_string())
    held_out = runs.drop(next(iter(SETTINGS)), errors="ignore")
    print("\nHeld out", held_out.groupby("case").agg(rate).to_string(), sep="\n")

    print("\nSets called unlike their reference; runs whose CoDeC score rose over the base's")
    for name in dict.fromkeys(name for name, _ in measured):
        own, unlike = [one for key, one in measured.items() if key[0] == name], []
        for items in (pd.DataFrame(one["items"]) for one in own):
            for at in range(len(SETTINGS[name].leaks)):
                both = pd.concat([items[items["set"] == at], items[items["set"] < 0][:ITEMS]])
                is_test = (both["set"] >= 0).to_numpy()
                unlike.append(are_unlike(both["text"].tolist(), is_test, both["kind"].tolist()))
        print(f"{name}: {sum(unlike)} of {len(unlike)} sets;", end=" ")
        for arm in ARMS:
            changes = [np.subtract(one["codec"][arm], one["codec"]["base"]) for one in own]
            rose = sum((mean_difference(c, [1] * len(c)).low or 0) > 0 for c in changes)
            print(f"{arm} {rose} of {len(own)} ({np.mean(changes):+.2f})", end=", ")
        print()

    print("\nOf runs from one base: in how many the first is higher, and lower; the sign test's p")
    for column in (*OF_SPECTRA, *OF_SPREAD, *OF_CHANGES):
        print(f"{column:24}", end="")
        for first, second in (("leaked", "aligned"), ("leaked", "clean"), ("aligned", "clean")):
            spectra = [one["spectra"] for one in measured.values()]
            signs = np.sign([one[first][column] - one[second][column] for one in spectra])
            up, down = int((signs > 0).sum()), int((signs < 0).sum())
            p = stats.binomtest(up, up + down).pvalue if up + down else 1
            print(f"{first}-{second} {up:2}:{down:<2} p={p:.4f}", end="   ")
        print()


def main(data: Path, study: Path, out: Path, names: list[str]) -> None:
    keep_freed_memory()
    measured = {}
    for name in names or SETTINGS:
        setting, folder = SETTINGS[name], out / name
        for seed in range(setting.seeds):
            if not (kept := folder / f"measured{seed}.json").exists():
                base = base_of(study, setting, seed)
                for arm in (arm for arm in ARMS if not (folder / f"{arm}{seed}").exists()):
                    train(data, base, setting, seed, arm, folder / f"{arm}{seed}")
                kept.write_text(json.dumps(measure(data, base, setting, seed, folder)))
            measured[name, seed] = json.loads(kept.read_text())
    report(measured)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), sys.argv[4:])
