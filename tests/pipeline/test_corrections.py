"""What an earlier release made wrongly is outdated, and nothing else is."""

import gzip
import json
import random

import numpy as np
import pytest

import benchmark_shadows as shadows
from data_interventions.config import Source
from data_interventions.pool.tokenizer import train_tokenizer
from data_interventions.sources.corrections import corrections
from data_interventions.sources.files import Files
from pipeline.config.params import load_study
from pipeline.layout import Layout
from pipeline.stages import specs
from pipeline.stages.resolve import edited_since_resolved, resolve, write_specs
from shadows_core.errors import InputError

CZECH = "Příliš žluťoučký kůň.\n"


@pytest.fixture
def study(tmp_path):
    return shadows.Study.create(tmp_path / "study", blank=True)


def resolved(study, *overrides):
    layout = Layout(study.configure("preset=smoke", *overrides).root)
    with layout.entered():
        write_specs(loaded := load_study(layout), found := resolve(loaded))
    return found.specs


@pytest.mark.parametrize(
    ("content", "encoding", "found"),
    [
        (b"plain\n" * 999 + CZECH.encode("cp1250"), None, ["encoding"]),
        (CZECH.encode("cp1250") * 9, None, ["encoding"]),
        (CZECH.encode("cp1250"), "cp1250", []),
        (CZECH.encode("utf-16"), None, []),
        (CZECH.encode() * 2 + b"one damaged line \xff\n", None, []),
    ],
    ids=range(5),
)
def test_text_in_a_legacy_encoding_is_told_from_damaged_utf_8(tmp_path, content, encoding, found):
    (tmp_path / "a.txt").write_bytes(content)
    source, files = Source(paths=("a.txt",), encoding=encoding), Files(tmp_path, tmp_path / "cache")
    assert corrections(source, files, "source") == corrections(source, files, "source") == found


def test_only_bare_64_bit_ids_and_olmos_bounds_were_misread(tmp_path):
    def found(name):
        return corrections(Source("tokens", (name,)), Files(tmp_path, tmp_path / "cache"), "source")

    ids = np.random.default_rng(0).integers(0, 50_000, 1000)
    for dtype in ("uint16", "uint32", "int64"):
        ids.astype(dtype).tofile(tmp_path / f"{dtype}.npy")
    np.save(tmp_path / "headed.npy", ids)
    assert found("int64.npy") == ["64-bit ids"]
    assert found("uint16.npy") == found("uint32.npy") == found("headed.npy") == []
    (tmp_path / "uint16.csv.gz").write_bytes(gzip.compress(b"0,1000\n"))
    assert found("uint16.npy") == ["OLMo's bounds"]


def test_a_corpus_that_could_hold_twins_is_outdated_with_its_branches(study):
    for name, fields in {"web": {"work": 1}, "twins": {"work": 1}, "other": {}}.items():
        (study.root / f"{name}.jsonl").write_text(json.dumps({"text": name} | fields))
    found = resolved(
        study,
        *("source=files", "source.paths=[web.jsonl]", "source.group_field=work"),
        "+conditions.a={data:[{op:mix,share:0.1,source:{paths:[twins.jsonl],group_field:work}}]}",
        "+conditions.b={data:[{op:insert,times:1,source:{paths:[twins.jsonl]}}]}",
        "+conditions.c={data:[{op:mix,share:0.1,source:{paths:[other.jsonl]}}]}",
        "+conditions.d={start:{condition:a,at:0.5}}",
    )
    marked = {
        (s, r and r.condition) for (s, r), one in found.items() if "corrections" in one.settings
    }
    assert marked == {("corpus", name) for name in "abd"}


def test_a_stored_pool_whose_token_file_fails_todays_checks_is_refused_with_a_remedy(study):
    layout, words = Layout(study.root), random.Random(0).choices(["ab", "cd", "ef"], k=200)
    for folder in (study.root / "tokenizer", layout.pool / "tokenizer"):
        folder.mkdir(parents=True)
        train_tokenizer([" ".join(words)], 260, folder)
    np.array([40, 41, 42, 9] * 50, np.uint16).tofile(study.root / "web.npy")
    source = "source=tokens", "source.paths=[web.npy]", "source.check_tokenizer=false"
    spec = resolved(study, *source, "pool.tokenizer.name=tokenizer")["pool", None]
    specs.remember_executed(layout, "pool", None, spec)
    with pytest.raises(InputError, match=r"An earlier release.*source\.separator=ID"):
        resolved(study)
    assert resolved(study, "source.separator=9")["pool", None] != spec


def test_settings_count_as_edited_until_they_are_resolved_but_for_the_launchers(study):
    layout = Layout(study.root)
    resolved(study)
    study.configure("launcher.log_every=3")
    assert not edited_since_resolved(layout)
    study.configure("training.learning_rate=0.004")
    assert edited_since_resolved(layout)
