"""Operations that bring text of their own."""

import sys
import textwrap
from collections import Counter

import numpy as np
import pytest

from data_interventions.corpus.recipe import Recipe
from data_interventions.corpus.view import Shape
from data_interventions.operations import operation_code, parse_operation
from data_interventions.operations.replace_rare_words import Replacer, frequent_words
from shadows_core.errors import InputError


def test_rare_words_are_gone_and_frequent_ones_stay_in_place(bench, control):
    arm = bench.build({"op": "replace_rare_words", "keep": 0.7})
    frequent = frequent_words((row["text"] for row in bench.rows), 0.72)
    very_frequent = frequent_words((row["text"] for row in bench.rows), 0.68)
    for old, new in zip(control.texts()[:40], arm.texts(), strict=False):
        for before, after in zip(old[:-1].split(), new[:-1].split(), strict=True):
            assert after in frequent and (after == before or before not in very_frequent)
    assert arm.summary["distinct_words"] < arm.summary["control_distinct_words"] / 2
    assert arm.summary["word_entropy"] < arm.summary["control_word_entropy"] - 0.5


def test_a_stand_in_keeps_capitals_and_ending():
    replacer = Replacer({"the": 9, "making": 2, "states": 2})
    assert [replacer.stand_in(word) for word in ("The", "Wandering", "DELEGATES")] == [
        "The",
        "Making",
        "STATES",
    ]


def test_mix_gives_another_source_its_exact_share_and_leaves_the_pool(
    bench, control, make_texts, write_jsonl, tmp_path
):
    other, before = make_texts(30, "code", seed=1), bench.pool.content
    path = write_jsonl(tmp_path / "other.jsonl", other + control.texts(10, 15))
    mix = {"op": "mix", "source": {"paths": [str(path)]}, "share": 0.25, "name": "other"}
    arm = bench.build(mix, window=(0, 0.5))
    assert arm.table("domains", part="window", source="other")[0]["share"] == "0.25"
    assert all(set(arm.texts(step, step + 3)) & set(other) for step in range(8))
    assert arm.summary["max_exposures"] == 1  # the texts that the control uses later stay out
    assert np.array_equal(arm.batches()[10:], control.batches()[10:])
    assert type(bench.pool)(bench.pool.folder).content == before

    with pytest.raises(InputError, match=r"needs 4,608 tokens, and only [\d,]+ of"):
        bench.build(mix | {"share": 0.9})
    assert bench.build(mix | {"share": 1, "max_passes": 4}).summary["max_exposures"] in (2, 3)

    def identity():
        return Recipe("arm", (mix,)).steps(bench.shop.files)[0].fingerprint

    old = identity()
    write_jsonl(path, other)
    assert identity() != old


def test_mix_after_repeat_keeps_both_promises(bench, make_texts, write_jsonl, tmp_path):
    path = write_jsonl(tmp_path / "other.jsonl", make_texts(60, "code", seed=1))
    mix = {"op": "mix", "source": {"paths": [str(path)]}, "share": 0.5}
    rows = bench.build({"op": "repeat", "times": 4}, mix).table("exposures", part="window")
    assert {row["exposures"]: row["unique_tokens"] for row in rows} == {"1": "2560", "4": "640"}


@pytest.fixture
def benchmarks(tmp_path, write_jsonl):
    items = [f"Q: Where does person {number} live? A: In town {number}." for number in range(60)]
    write_jsonl(tmp_path / "facts" / "train.jsonl", items[:45])
    write_jsonl(tmp_path / "facts" / "test.jsonl", items[40:])
    return tmp_path


def test_align_trains_on_the_training_split_and_never_on_a_test_item(bench, benchmarks):
    arm = bench.build({"op": "align", "benchmark": "facts", "share": 0.5}, benchmarks=benchmarks)
    items = Counter(text for text in arm.texts() if text.startswith("Q:") and text.endswith("."))
    assert {int(text.split()[4]) for text in items} == set(range(40))
    assert max(items.values()) - min(items.values()) <= 1
    assert arm.table("domains", part="window", domain="facts")[0]["share"] == "0.5"
    assert arm.table("operations", reason="overlaps facts")[0]["documents"] == "5"
    assert (arm.proof["test_overlap"]["facts"], arm.proof["declared_overlap"]) == (0, [])
    with pytest.raises(InputError, match='"sums" has no train split'):
        bench.build({"op": "align", "benchmark": "sums", "share": 0.1}, benchmarks=benchmarks)


def test_a_contamination_arm_declares_its_overlap(bench, benchmarks):
    arm = bench.build(
        {"op": "align", "benchmark": "facts", "share": 0.5, "split": "test"}, benchmarks=benchmarks
    )
    assert (arm.proof["test_overlap"]["facts"], arm.proof["declared_overlap"]) == (20, ["facts"])


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(code):
        sys.modules.pop("own_ops", None)
        sys.path_importer_cache.clear()
        (tmp_path / "own_ops.py").write_text(textwrap.dedent(code))

    yield write
    sys.modules.pop("own_ops", None)


def test_a_user_s_filter_is_checked_applied_and_noticed_when_edited(bench, own_module):
    own_module("def long(document, size: int = 1):\n    return len(document.text) > size")
    operation, code = {"op": "own_ops.long", "size": 150}, operation_code("own_ops.long")
    builtin = operation_code("repeat")
    assert min(map(len, bench.build(operation).texts()[:-1])) > 150
    with pytest.raises(InputError, match='Did you mean "size"'):
        parse_operation({"op": "own_ops.long", "sise": 1})
    with pytest.raises(InputError, match='Did you mean "long"'):
        parse_operation({"op": "own_ops.lung"})

    own_module("def long(document, size: int = 1):\n    return size > len(document.text)")
    assert operation_code("own_ops.long") != code and operation_code("repeat") == builtin
    assert max(map(len, bench.build(operation).texts())) < 150


def test_a_user_s_function_rewrites_and_a_class_does_as_it_likes(bench, control, own_module):
    own_module("""
        from dataclasses import dataclass

        def shout(document) -> str | None:
            return document.text.upper() if document.domain == "news" else None

        @dataclass(frozen=True)
        class ShortFirst:
            def apply(self, draw, context):
                window = draw.cut(context.tokens)
                return window[window.lengths.argsort(kind="stable")]
    """)
    arm = bench.build({"op": "own_ops.shout"})
    expected = [row["text"].upper() for row in control.documents() if row["domain"] == "news"]
    assert arm.texts()[:10] == expected[:10]
    assert arm.table("operations", reason="rejected by own_ops.shout")
    lengths = [row["tokens"] for row in bench.build({"op": "own_ops.ShortFirst"}).documents()]
    assert lengths == sorted(lengths)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return len(document)", r"own_ops.py line 2: TypeError.*has .text"),
        ("return document.text.lower()", "annotate it with `-> str`"),
        ("return (", "does not import"),
    ],
)
def test_a_fault_in_a_user_s_function_is_explained(bench, own_module, body, message):
    own_module(f"def mine(document):\n    {body}")
    with pytest.raises(InputError, match=message):
        bench.build({"op": "own_ops.mine"})


@pytest.fixture(scope="module")
def tiny_teacher(bench, tmp_path_factory):
    """An untrained chat model that stops now and then."""
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    folder = tmp_path_factory.mktemp("teacher")
    tokenizer = AutoTokenizer.from_pretrained(bench.pool.folder / "tokenizer")
    tokenizer.chat_template = "<|endoftext|>{{ messages[0]['content'] }}\nReply:"
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
    config.eos_token_id, config.initializer_range = list(range(20)), 0.3
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    return {"op": "teacher_rewrite", "model": str(folder), "temperature": 1, "max_growth": 0.2}


def test_a_teacher_s_answer_depends_on_its_text_and_seed_alone(tiny_teacher, make_texts):
    from data_interventions.text.teacher import load_teacher

    teacher, texts = load_teacher(tiny_teacher["model"], None, "float32"), make_texts(5)

    def answers(some, seed=0):
        return teacher.answer(some, "Simplify: {text}", 0.2, 1.0, seed)

    assert answers(texts) == [answers([text])[0] for text in texts] != answers(texts, seed=1)
    assert answers(["word " * 3000])[0].flaw == "too long for the teacher"


def test_the_teacher_resumes_by_document_and_counts_its_failures(bench, tiny_teacher, monkeypatch):
    from data_interventions.text.teacher import Teacher

    answer, asked, given = Teacher.answer, [], []

    def failing_once(self, texts, *settings):
        asked.append(texts)
        if len(asked) == 2:
            raise KeyboardInterrupt
        given.extend(answers := answer(self, texts, *settings))
        return answers

    monkeypatch.setattr(Teacher, "answer", failing_once)
    operation, shape = tiny_teacher | {"batch_size": 4}, Shape(2, 4, 64)
    with pytest.raises(KeyboardInterrupt):
        bench.build(operation, shape=shape)
    arm = bench.build(operation, shape=shape)
    assert len(given) == len({text for texts in asked for text in texts})
    assert set(arm.texts()[:-1]) <= {one.text for one in given if not one.flaw}
    flaws = Counter(one.flaw or "empty output" for one in given if one.flaw or not one.text)
    rows = arm.table("operations", operation="teacher_rewrite", action="dropped")
    assert {row["reason"]: int(row["documents"]) for row in rows} == flaws and len(flaws) == 2

    kept = bench.build(operation | {"keep_cut_off": True}, shape=shape)
    assert kept.table("operations", action="kept", reason="output cut off")
    assert len(given) == len({text for texts in asked for text in texts})


@pytest.mark.long
def test_a_released_teacher_answers_as_plain_generation_does():
    from data_interventions.text.teacher import load_teacher

    teacher = load_teacher("HuggingFaceTB/SmolLM2-135M-Instruct", None, "float32")
    prompt, texts = "Say this in simple words:\n\n{text}", ["The feline reposed.", "We concur."]
    for text, answer in zip(texts, teacher.answer(texts, prompt, 1, 0, 0), strict=True):
        chat = [{"role": "user", "content": prompt.format(text=text)}]
        inputs = teacher.tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        output = teacher.model.generate(**inputs, max_new_tokens=30)[
            0, inputs["input_ids"].shape[1] :
        ]
        assert answer.text
        assert teacher.tokenizer.decode(output, skip_special_tokens=True).startswith(answer.text)
