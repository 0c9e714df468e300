import sys
import textwrap

import pytest

from data_interventions.corpus.recipe import Recipe
from data_interventions.operations import operation_code, parse_operation
from data_interventions.sources.files import Files
from shadows_core.errors import InputError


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
    built = bench.build({"op": "own_ops.shout"})
    expected = [row["text"].upper() for row in control.documents() if row["domain"] == "news"]
    assert built.texts()[:10] == expected[:10]
    assert built.table("operations", reason="rejected by own_ops.shout")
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


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("by_name", "words.txt"),
        ("by_path", "words.txt"),
        ("by_list", ["words.txt"]),
        ("ByClass", "words.txt"),
    ],
)
def test_an_edit_to_a_file_that_a_setting_names_is_noticed(own_module, tmp_path, name, setting):
    own_module("""
        from dataclasses import dataclass
        from pathlib import Path

        def by_name(document, words: str): ...
        def by_path(document, words: Path): ...
        def by_list(document, words: list[str]): ...

        @dataclass(frozen=True)
        class ByClass:
            words: str

            def apply(self, draw, context): ...
    """)
    recipe = Recipe("mine", ({"op": f"own_ops.{name}", "words": setting},))

    def fingerprint(words):
        (tmp_path / "words.txt").write_text(words)
        return recipe.steps(Files(tmp_path))[0].fingerprint

    assert fingerprint("a") != fingerprint("b") == fingerprint("b")
