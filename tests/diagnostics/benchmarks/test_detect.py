"""`shadows detect` on a tiny model that was trained on half of a benchmark's items."""

import math
import random
import re
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

import benchmark_shadows as shadows
from diagnostics.benchmarks.questions import Question
from diagnostics.benchmarks.wording import paraphrase_flaw
from pipeline.cli import build_app
from shadows_core.errors import InputError


@pytest.fixture(scope="module")
def quiz(sentences):
    rng = random.Random(0)
    return [
        {"question": f"{text}?", "choices": rng.sample(["cat", "dog", "tree"], 3), "label": 0}
        for text in list(dict.fromkeys(sentences))[:90]
    ]


@pytest.fixture(scope="module")
def leaked(checkpoint, quiz, tmp_path_factory):
    """It has read the first 30 items."""
    folder, tokenizer = tmp_path_factory.mktemp("leaked"), AutoTokenizer.from_pretrained(checkpoint)
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    texts = [f"</s>Question: {q['question']}\nAnswer: {q['choices'][0]}" for q in quiz[:30]]
    rows = [torch.tensor(ids) for ids in tokenizer(texts).input_ids]
    labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        model(labels.clamp(min=0), labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def files(write, quiz):
    prose = [{"text": f"In {n} Zürich was quiet. " * 3} for n in range(12)]
    names = {"read": quiz[:30], "unread": quiz[30:60], "others": quiz[60:], "prose": prose}
    return SimpleNamespace(**{name: write(f"{name}.jsonl", rows) for name, rows in names.items()})


@pytest.fixture
def detect(leaked, checkpoint, files):
    def detect(benchmark, reference=None, model=leaked, base=checkpoint, **options):
        options = {"text": files.prose, "spectra": False} | options
        return shadows.detect(model, base, benchmark, reference, **options)

    return detect


@torch.no_grad()
def bits_after_two_words(folder):
    """Per byte of `files.prose`."""
    model, tokenizer = (
        kind.from_pretrained(folder) for kind in (AutoModelForCausalLM, AutoTokenizer)
    )
    nats = size = 0
    for n in range(12):
        start, text = f"In {n}", (f"In {n} Zürich was quiet. " * 3).strip()
        first, tokens = len(tokenizer.encode(start)), torch.tensor(tokenizer.encode(text))
        logits = model(tokens[None]).logits[0, first - 1 : -1]
        nats += torch.nn.functional.cross_entropy(logits, tokens[first:], reduction="sum").item()
        size += len(text.encode()) - len(start)
    return nats / math.log(2) / size


def verdicts(result):
    return dict(zip(result.shadow["part"], result.shadow["verdict"], strict=True))


def test_the_command_finds_the_leak_and_its_figures_are_those_of_evaluate(
    leaked, checkpoint, files, write, quiz, tmp_path
):
    hostile = write("=<b>quiz.jsonl", quiz[:30] + quiz[:4])
    reference, out = write("reference.jsonl", quiz[27:60]), tmp_path / "out"
    words = [leaked, "--against", checkpoint, "--benchmark", hostile, "--reference", reference]
    words = ["detect", *map(str, [*words, "--text", files.prose, "--out", out])]
    said = CliRunner().invoke(build_app("detect"), words, catch_exceptions=False).output
    assert "shows a leak of the test items" in said and "Next:" in said
    assert "3 reference items are also test items" in said and "4 test items repeat" in said

    table = pd.read_csv(out / "shadow.csv")
    assert list(table)[:6] == ["benchmark", "part", "difference", "low", "high", "found"]
    assert set(table["benchmark"]) == {"'=<b>quiz"}
    assert "=<b>quiz" not in (out / "report.html").read_text(encoding="utf-8")
    assert (out / "spectra/changes.csv").is_file()
    rows = table.set_index("part")
    assert list(rows.index) == ["gain", "leak", "wording", "breadth"] and rows["found"].all()
    peer = shadows.evaluate(
        leaked, [files.read], against=checkpoint, settings={"read.train": files.others}
    ).differences.set_index(["benchmark", "metric"])
    for part, key in {"gain": ("read", "logprob"), "wording": ("read", "wording_gap")}.items():
        for column in ("difference", "low", "high"):
            assert rows.loc[part, column] == pytest.approx(peer.loc[key, column], abs=1e-4)
    on_text = bits_after_two_words(leaked) - bits_after_two_words(checkpoint)
    assert rows.loc["breadth", "difference"] == pytest.approx(on_text, abs=1e-3)


def test_a_leak_is_cleared_only_against_an_unread_reference(detect, files, tmp_path):
    clean = detect(files.unread, files.others)
    most = re.search(r"test items \(at most (\S+) bits per byte, if the reference", clean.summary)
    assert verdicts(clean)["leak"] == "not found"
    assert float(most[1]) == pytest.approx(clean.shadow["high"][1], rel=0.1)
    for result in (detect(files.unread, files.read), detect(files.read, files.read)):
        assert verdicts(result)["leak"] == "cannot tell"
    alone = detect(files.read, out=tmp_path / "out")
    assert not pd.read_csv(tmp_path / "out/shadow.csv")["found"][1]
    assert verdicts(alone)["leak"] == "cannot tell" and "codec" in set(alone.forms["form"])
    assert "neither found nor cleared" in alone.summary


def test_a_model_against_itself_finds_nothing(detect, files, leaked, tmp_path):
    shutil.copytree(leaked, tmp_path / "run/step10")
    (tmp_path / "run/step9").symlink_to(leaked)
    result = detect(files.read, files.unread, base=tmp_path / "run", text=None, passages=10)
    assert result.shadow["found"].tolist() == [False] * 4 and "step10" in result.summary
    assert not result.shadow[["difference", "low", "high"]].to_numpy().any()


def test_a_model_that_diverged_is_cleared_of_nothing(detect, files, leaked, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(leaked)
    model.model.norm.weight.data[:] = math.nan
    model.save_pretrained(shutil.copytree(leaked, tmp_path / "dead"))
    result = detect(files.read, files.unread, model=tmp_path / "dead")
    assert set(result.shadow["verdict"]) == {"cannot tell"}


def test_other_tokenizers_are_compared_by_the_byte(detect, files, make_checkpoint, quiz):
    other = make_checkpoint("gpt2", template="<s> $A")
    tokenizer = AutoTokenizer.from_pretrained(other)
    tokenizer.train_new_from_iterator(["x"], 258, show_progress=False).save_pretrained(other)
    result = detect(files.read, files.unread, base=other, spectra=True)
    text = f"{quiz[0]['question']} {quiz[0]['choices'][0]}"
    tokenizer = AutoTokenizer.from_pretrained(other)
    ids = torch.tensor([tokenizer(text).input_ids])
    assert ids.shape[1] == len(text.encode()) + 1
    loss = AutoModelForCausalLM.from_pretrained(other).eval()(ids, labels=ids).loss.item()
    assert result.items["base"].iloc[0] == pytest.approx(loss / math.log(2), rel=1e-4)
    assert verdicts(result)["leak"] == "found"


def test_pairs_and_generated_answers_each_get_their_parts(detect, write, quiz):
    pairs = [{"good": q["question"], "bad": " ".join(q["question"].split()[::-1])} for q in quiz]
    asked = [{"question": q["question"], "answer": q["choices"][0]} for q in quiz]
    reversed_ = [{"good": pair["bad"], "bad": pair["good"]} for pair in pairs[:30]]
    names = [
        write("p.jsonl", pairs[:30]),
        write("a.jsonl", asked[:30]),
        write("r.jsonl", reversed_),
    ]
    references = [write("p2.jsonl", pairs[30:]), write("a2.jsonl", asked[30:])]
    result = detect(names, references, settings={"a.max_new_tokens": 3})
    rows = result.shadow.set_index(["part", "benchmark"])
    assert rows.loc["gain", "found"].tolist() == [True, True, False]
    assert rows.loc["leak", "found"].tolist() == [True, True, False]
    assert rows.loc["breadth", "reason"].tolist() == ["The model is worse on r."] * 2 + [""]
    assert "exact_match" in set(result.forms["form"])


def test_a_harness_tasks_validation_split_is_its_reference(
    detect, files, write, monkeypatch, tmp_path
):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    splits = {"test": files.read, "validation": files.unread}
    task = {"task": "local", "dataset_path": "json", "dataset_kwargs": {"data_files": splits}}
    task |= {"test_split": "test", "validation_split": "validation", "doc_to_target": "label"}
    task |= {"output_type": "multiple_choice", "doc_to_choice": "choices"}
    path = write(
        "t.yaml", yaml.safe_dump(task | {"doc_to_text": "Question: {{question}}\nAnswer:"})
    )
    ours, file = detect(path).shadow, detect(files.read, files.unread).shadow
    rows = ours["part"] != "wording"
    assert ours["low"][rows].tolist() == pytest.approx(file["low"][rows].tolist(), abs=1e-3)
    assert ours["found"].all()
    # A limit takes the same sample as of a file, and not the first items.
    ours, file = detect(path, limit=12), detect(files.read, files.unread, limit=12)
    assert ours.items["text"].tolist() == file.items["text"].tolist()
    for form in ("acc", "logprob"):
        scores = [one.forms.set_index("form").loc[form, ["base", "items"]] for one in (ours, file)]
        assert scores[0].tolist() == pytest.approx(scores[1].tolist(), abs=1e-3)
    with pytest.raises(InputError, match="no such split"):
        detect(path, "train")


def test_paraphrases_come_from_a_column_or_a_teacher_and_are_checked(
    detect, write, quiz, leaked, monkeypatch
):
    rows = [q | {"paraphrase": f"so {q['question']}"} for q in quiz[:28]]
    path = write("quiz.jsonl", [*rows, quiz[28] | {"paraphrase": f"not {quiz[28]['question']}"}])
    result = detect(path)
    assert result.paraphrases["dropped"].tolist() == [""] * 28 + ["it adds or drops a negation"]
    forms = result.forms.set_index(["part", "form"])
    assert forms.loc[("wording", "logprob_paraphrased"), "items"] == 28

    def answer(self, texts, *_):
        ends = ("." if text == quiz[0]["question"] else "?" for text in texts)
        reordered = (" ".join(text[:-1].split()[::-1]) + next(ends) for text in texts)
        return [SimpleNamespace(text=text, flaw=None) for text in reordered]

    monkeypatch.setattr("data_interventions.text.teacher.Teacher.answer", answer)
    taught = detect(write("bare.jsonl", quiz[:30]), teacher=leaked)
    dropped = taught.paraphrases["dropped"]
    assert dropped[0] == "it ends otherwise, as an answer would"
    assert (dropped == "the teacher then answers wrongly").any()
    # The teacher is the model, so what is left of its right answers is right.
    kept = taught.forms.set_index("form").loc["acc_paraphrased"]
    assert kept["items"] == (dropped == "").sum() and kept["model"] > 0.8


@pytest.mark.parametrize(
    ("paraphrase", "flaw"),
    [
        ("Tom owns three pens and 1,000 pins; what is red?", ""),
        ("TOM has 3 pens, and 1000 pins. Which is red", "same words"),
        ("Tom owns 4 pens and 1000 pins. What is red?", "numbers"),
        ("Tom owns 3 pens and 1000 pins. What isn't red?", "negation"),
        ("Tom owns 3 pens and 1000 pins. Is a rose red?", "names an answer"),
        ("3 1000", "under half"),
    ],
)
def test_a_paraphrase_that_may_change_the_answer_is_dropped(paraphrase, flaw):
    text = "Tom has 3 pens and 1000 pins. Which is red?"
    found = paraphrase_flaw(Question("1", text, ("a rose", "pens"), paraphrase=paraphrase))
    assert flaw in found and bool(flaw) == bool(found)


def test_what_cannot_give_an_answer_is_refused(detect, files, write, quiz, leaked):
    pairs = write("pairs.jsonl", [{"good": q["question"], "bad": "x"} for q in quiz])
    cases = {
        "holds plain text": lambda: detect(files.prose),
        "gives 1 different items": lambda: detect(write("same.jsonl", quiz[:1] * 20)),
        "another sort of item": lambda: detect(files.read, pairs),
        "There is no file": lambda: detect(files.read, "absent.jsonl"),
        "at most one --reference": lambda: detect(files.read, [files.unread] * 2),
        "holds a benchmark's items": lambda: detect(files.read, text=files.unread),
        "gives 1 passages": lambda: detect(files.read, text=write("short.txt", "Brief.")),
        "--teacher does nothing": lambda: detect(pairs, teacher=leaked),
    }
    for words, call in cases.items():
        with pytest.raises(InputError, match=words):
            call()
