import json
import shutil
from dataclasses import replace

import pytest
from safetensors.torch import load_file, save_file

from diagnostics.benchmarks.api import evaluate
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.engine import likelihood, pieces
from diagnostics.benchmarks.engine.encoder import Encoder
from shadows_core.errors import InputError

FACTS = BenchmarkConfig(generator="facts", limit=8, train_items=1)


@pytest.fixture
def count(monkeypatch):
    def count(owner, name):
        calls, original = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: calls.append(a) or original(*a))
        return calls

    return count


def test_a_run_is_tokenised_once_and_each_checkpoint_is_its_own(make_checkpoint, tmp_path, count):
    for step in (0, 20, 100):
        make_checkpoint(seed=step, folder=tmp_path / "run" / f"step{step}")
    encoded, packed = count(Encoder, "continuations"), count(likelihood, "pack")
    rows = evaluate([tmp_path / "run"], {"facts": FACTS}, tmp_path / "all")
    assert (len(encoded), len(packed)) == (1, 1)

    values = {
        row["model"].rpartition("step")[2]: row["value"]
        for row in rows
        if row["metric"] == "logprob"
    }
    assert list(values) == ["0", "20", "100"]
    assert len(set(values.values())) == 3
    alone = evaluate([tmp_path / "run" / "step100"], {"facts": FACTS}, tmp_path / "alone")
    assert alone == rows[-len(alone) :]


def test_no_score_depends_on_the_models_before(checkpoint, make_checkpoint, tmp_path):
    models = [
        checkpoint,
        make_checkpoint(template="<s> $A"),  # the same weights, and another tokenizer
        make_checkpoint(seed=1),
        make_checkpoint(seed=1, max_position_embeddings=8),
        make_checkpoint(seed=2, tie_word_embeddings=True),
    ]
    benchmarks = {"facts": FACTS, "half": replace(FACTS, precision="bfloat16")}
    together = evaluate(models, benchmarks, tmp_path / "all")
    alone = [evaluate([model], benchmarks, tmp_path / model.name) for model in models]
    assert together == [row for rows in alone for row in rows]
    assert len({tuple(row["value"] for row in rows) for rows in alone}) == len(models)


def test_only_what_changed_is_scored_again(make_checkpoint, write, questions, tmp_path, count):
    model, scored = make_checkpoint(), count(likelihood.Workload, "score")

    def passes(**benchmarks):
        scored.clear()
        evaluate([model], benchmarks, tmp_path / "out")
        return len(scored)

    path = write("mine.jsonl", questions)
    assert passes(facts=FACTS) == 1
    assert passes(facts=FACTS, mine=BenchmarkConfig(path=path)) == 1
    assert passes(facts=FACTS, renamed=BenchmarkConfig(path=path, category="other")) == 0
    write("mine.jsonl", questions[1:])
    assert passes(facts=FACTS, mine=BenchmarkConfig(path=path)) == 1
    make_checkpoint(seed=1, folder=model)
    assert passes(facts=FACTS, mine=BenchmarkConfig(path=path)) == 2


@pytest.mark.parametrize("style", ["choices", "answer"])
def test_a_benchmark_that_was_cut_off_goes_on_with_its_next_batch(
    checkpoint, write, questions, tmp_path, monkeypatch, style
):
    answered = [{"question": f"{n} {questions[0]['question']}", "answer": "cat"} for n in range(17)]
    longer = [{**item, "question": item["question"] * 3} for item in questions]
    path = write("mine.jsonl", longer if style == "choices" else answered)
    settings = {} if style == "choices" else {"max_new_tokens": 4}
    benchmarks = {"mine": BenchmarkConfig(path=path, **settings)}
    get, computed = pieces.Pieces.get, []
    monkeypatch.setattr(pieces, "_SECONDS_BETWEEN_WRITES", 0)

    def scored(out, most=None):
        def counted(self, batch, compute):
            def once():
                if len(computed) == most:
                    raise KeyboardInterrupt
                computed.append(batch)
                return compute()

            return get(self, batch, once)

        computed.clear()
        monkeypatch.setattr(pieces.Pieces, "get", counted)
        rows = evaluate([checkpoint], benchmarks, tmp_path / out, batch_size=1)
        return rows, next(tmp_path.glob(f"{out}/items/*/mine.jsonl")).read_text()

    whole, batches = scored("whole"), list(computed)
    with pytest.raises(KeyboardInterrupt):
        scored("cut", most=len(batches) - 1)
    next(tmp_path.glob("cut/.cache/**/pieces/*.json")).write_text("[0.")  # a power failure
    assert scored("cut") == whole
    assert len(computed) == 2 < len(batches) and computed[-1] == batches[-1]
    assert not list(tmp_path.glob("cut/.cache/**/pieces"))


def test_a_revision_is_part_of_a_hub_models_name(checkpoint, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download",
        lambda name, revision, **_: asked.append((name, revision)) or checkpoint,
    )
    rows = evaluate(["org/m", "org/m@v2", checkpoint], {"facts": FACTS}, tmp_path, revision="v1")
    assert asked == [("org/m", "v1"), ("org/m", "v2")]
    assert {row["model"] for row in rows} == {"org/m@v1", "org/m@v2", str(checkpoint)}


def test_a_list_on_one_line_scores_as_json_lines_do(checkpoint, score, write, questions):
    listed, lined = (
        score(checkpoint, path=path, rewordings=("{question}",))[0]
        for path in (write("a.json", json.dumps(questions)), write("a.jsonl", questions))
    )
    assert listed["wording_gap"] == lined["wording_gap"]


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (drop_a_weight, "lacks 1 weights.*model.norm.weight"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut off"), "is cut off"),
        (
            lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"),
            "not a PyTorch file",
        ),
        (lambda folder: (folder / "config.json").write_text("{"), "not valid JSON"),
        (lambda folder: edit_config(folder, num_hidden_layers=1, layer_types=None), "no place for"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], "no tokenizer"),
    ],
)
def test_a_damaged_checkpoint_is_refused(checkpoint, tmp_path, damage, message):
    damage(shutil.copytree(checkpoint, tmp_path / "model"))
    with pytest.raises(InputError, match=message):
        evaluate([tmp_path / "model"], {"facts": FACTS}, tmp_path / "out")
    assert not (tmp_path / "out" / "scores.csv").exists()


def test_a_revision_is_refused_where_every_model_is_a_folder(write, questions, tmp_path):
    benchmarks = {"b": BenchmarkConfig(path=write("b.jsonl", questions))}
    with pytest.raises(InputError, match="--revision does nothing"):
        evaluate([tmp_path], benchmarks, tmp_path / "out", "v2")
