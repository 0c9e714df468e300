"""The time to reach a held-out loss: our best recipe, beside `Trainer` with a tuned learning rate.

    OMP_NUM_THREADS=1 python perf/time_to_loss.py --no-onednn

Both sides train the default study's model from the same weights on its baseline's batches, and are
scored on the same held-out text. `Trainer` has AdamW, a warm-up and a linear decay; its best
learning rate sets the loss to reach. We take Muon with the study's other settings, and the shortest
of some runs that reaches that loss. The times are of the training steps alone, without imports,
saving or either search.
"""

import argparse
import json
import tempfile
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from limit import add_flags, spread
from training import alone, fit_with_trainer

from data_interventions.corpus import open_corpus
from train.config import LaunchConfig
from train.plan import RunPlan

_SETTINGS = (
    "training.checkpoints=[]",
    "training.learning_rate=0.008",
    "training.warmup_fraction=0.05",
)


def build(folder, steps):
    """The baseline's run, and the held-out texts."""
    from shared_prefix import prepare

    import benchmark_shadows as shadows
    from pipeline.config.params import load_study
    from pipeline.layout import Layout

    study = shadows.Study.create(folder / "study", blank=True)
    layout = Layout(study.root)
    with layout.entered():
        (run,) = prepare(study, "seeds=[0]", f"training.steps={steps}", *_SETTINGS)
        settings = load_study(layout)
    batches = partial(open_corpus, layout.view(run), layout.pool)
    paths = (layout.pool / "tokenizer", folder / "output", folder / "state")
    lines = (layout.pool / "heldout" / "in_domain.jsonl").read_text().splitlines()
    plan = RunPlan(settings.model, settings.training, 0, batches, "corpus", *paths)
    return plan, [json.loads(line)["text"] for line in lines]


def held_out_loss(model, plan, texts):
    import torch
    from transformers import AutoTokenizer

    documents = AutoTokenizer.from_pretrained(plan.tokenizer)(texts)["input_ids"]
    tokens = torch.tensor([token for document in documents for token in document])
    rows = tokens.unfold(0, plan.training.sequence_length, plan.training.sequence_length)[:256]
    with torch.no_grad():
        return model.eval()(input_ids=rows, labels=rows).loss.item()


def peer(plan, texts, rate):
    with tempfile.TemporaryDirectory() as folder:
        training = replace(plan.training, learning_rate=rate)
        plan = replace(plan, training=training, output=Path(folder))
        model, ends = fit_with_trainer(plan, time.perf_counter, warmup_steps=training.steps // 20)
    return held_out_loss(model, plan, texts), ends[-1] - ends[0]


def ours(plan, texts, steps):
    from transformers import AutoModelForCausalLM

    from diagnostics.benchmarks.evaluation import run_checkpoints
    from train.launch import launch

    ends = []

    def tracker():
        return nullcontext(lambda *_: ends.append(time.perf_counter()))

    with tempfile.TemporaryDirectory() as folder:
        training = replace(plan.training, steps=steps, optimizer="muon", save_every=steps)
        paths = {"output": Path(folder, "output"), "state": Path(folder, "state")}
        plan = replace(plan, training=training, trackers=(tracker,), **paths)
        launch(plan, LaunchConfig(log_every=1))
        model = AutoModelForCausalLM.from_pretrained(run_checkpoints(plan.output)[steps])
    return held_out_loss(model, plan, texts), ends[-1] - ends[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1200, help="of the Trainer")
    parser.add_argument("--rates", type=float, nargs="+", default=[0.002, 0.004, 0.008, 0.016])
    add_flags(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        plan, texts = alone(build, Path(folder), options.steps)
        tried = {rate: alone(peer, plan, texts, rate) for rate in options.rates}
        for rate, (loss, seconds) in tried.items():
            print(f"Trainer at {rate}: {loss:.4f} nats a token in {seconds:.1f} s")
        best = min(tried, key=tried.get)
        target, theirs = tried[best]
        if best in (min(tried), max(tried)):
            print("The best learning rate is at an end of those tried. Widen --rates.")
        for steps in (options.steps * tenths // 10 for tenths in range(5, 11)):
            loss, seconds = alone(ours, plan, texts, steps)
            print(f"Ours in {steps} steps: {loss:.4f} nats a token in {seconds:.1f} s")
            if loss <= target:
                break
        else:
            raise SystemExit("We do not reach that loss in as many steps.")
        ratios = [theirs / seconds] + [
            alone(peer, plan, texts, best)[1] / alone(ours, plan, texts, steps)[1]
            for _ in range(options.rounds - 1)
        ]
    print(f"{spread(ratios)} as fast to {target:.4f}")


if __name__ == "__main__":
    main()
