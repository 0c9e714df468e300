"""`shadows apply` in a study: docs/apply.md on a real bucket, and on a real Slurm cluster."""

import gzip
import json
import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import benchmark_shadows as shadows
from data_interventions.sources.builtin import sotu_files, sotu_records

TESTS = Path(__file__).parent


def lines(rows):
    return gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode())


def read(content):
    return [json.loads(line) for line in gzip.decompress(content).splitlines()]


@pytest.fixture(scope="module")
def shards():
    """By name, records in Dolma's form; and their scores, which are higher in one source."""
    texts = [record.fields["text"] for record in sotu_records(sotu_files()[:40])]
    paragraphs = list(dict.fromkeys(p for t in texts for p in t.split("\n") if 200 < len(p) < 900))
    found, scores, rng = {}, {}, np.random.default_rng(0)
    for number, text in enumerate(paragraphs[:900]):
        source = ("web", "books")[number % 2]
        record = {"id": f"{source}-{number}", "text": text, "source": source, "metadata": {}}
        found.setdefault(f"{source}/{number % 3}.json.gz", []).append(record)
        scores[record["id"]] = rng.random() + 0.5 * (source == "books")
    return found, scores


@pytest.mark.long
@pytest.mark.xdist_group("s3")
def test_the_guide_runs_on_a_bucket(shards, s3, bucket, make_folder, tmp_path):
    found, scores = shards
    for name, records in found.items():
        s3.pipe(f"{bucket}/documents/{name}", lines(records))
        rows = [
            {"id": r["id"], "attributes": {"quality": [[0, len(r["text"]), scores[r["id"]]]]}}
            for r in records[::-1]
        ]
        s3.pipe(f"{bucket}/attributes/quality/{name}", lines(rows))
    commands = runpy.run_path(str(TESTS / "manual/test_commands.py"))["commands"]("apply")
    toy = "preset=smoke training.steps=4 'training.checkpoints=[]' 'comparison.figure_formats=[]'"
    script = ["set -e"]
    for number, (language, text) in enumerate(commands):
        text = text.replace("s3://bucket", bucket).replace("40runs", "4runs").strip()
        if language == "python":
            (tmp_path / f"block{number}.py").write_text(text)
            text = f"{sys.executable} ../block{number}.py"
        script += [f"{text} {toy * ('configure' in text)}"] * ("perf/" not in text)
    reader = make_folder(tmp_path)
    print(printed := reader.run("bash", "-c", "\n".join(script)))

    cutoffs = json.loads(s3.cat(f"{bucket}/kept/.shadows/recipe"))["steps"][1]["cutoffs"]
    kept = set()
    for name, records in found.items():
        expected = [r for r in records if scores[r["id"]] >= cutoffs[r["source"]]["value"]]
        assert read(s3.cat(f"{bucket}/kept/{name}")) == expected
        kept |= {record["id"] for record in expected}
    assert len(kept) / len(scores) == pytest.approx(0.4, abs=0.06)
    assert f"[{len(kept)} rows x 4 columns]" in printed and "DRIFT" not in printed
    study = tmp_path / "thresholds"
    assert {r["id"] for r in read((study / "mine/00000.jsonl.gz").read_bytes())} == kept
    corpus = shadows.open_corpus(
        study / "work/corpora/best_top-0_4/seed0/view", study / "work/pool"
    )
    texts = {r["text"] for records in found.values() for r in records if r["id"] in kept}
    whole = corpus.dataset.texts(corpus.stream)[:-1]
    assert whole and all(any(own.strip() in text for text in texts) for own in whole)
    secret = os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    assert not any(secret in s3.cat(name) for name in s3.find(f"{bucket}/kept/.shadows"))


def test_only_what_was_built_under_todays_settings_is_applied(finished, tmp_path):
    study, out = shadows.Study(finished.root, say=lambda _: None), tmp_path / "out"
    recipe = json.loads(Path(study.apply("repetition", out=out).recipe).read_text())
    assert [step["op"] for step in recipe["steps"]] == ["dedup", "resample", "decontaminate"]
    assert recipe["window"] == [0, 0.5]
    study.configure("+conditions.new={data:[{op:repeat,times:[2,3]}]}")
    for name, cause in {
        "scrambled": "scramble cannot be applied",
        "new": "Give one of new_times-2, new_times-3",
        "new_times-2": "not built.*`dvc repro corpus@new_times-2-0`",
    }.items():
        with pytest.raises(shadows.InputError, match=cause):
            study.apply(name, out=tmp_path / "other")
    study.configure("pool.heldout_fraction=0.07")
    with pytest.raises(shadows.InputError, match=r"out of date \(pool"):
        study.apply("repetition", out=tmp_path / "other")


@pytest.mark.long
@pytest.mark.xdist_group("slurm")
def test_slurm_gives_the_same_bytes_and_keeps_text_as_text(
    shards, make_study, tmp_path, monkeypatch
):
    found, scores = shards
    for name, records in found.items():
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(lines(r | {"quality": scores[r["id"]]} for r in records * 2))
    recipe = json.loads((TESTS.parent / "releases/unreleased/recipe.json").read_text())
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    study = make_study()
    study.configure("launcher.slurm.data.time=5", "launcher.slurm.data.setup=['touch set-up']")
    here, there = tmp_path / "here", tmp_path / "a $(touch oops) 'b' \"c\" %j"
    shadows.apply(tmp_path / "recipe.json", tmp_path / "in", out=here)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-for-scripts")
    command = ["shadows", "apply", "../recipe.json", "../in", "--tasks", "2", "--slurm", "--out"]
    with runpy.run_path(str(TESTS / "execution/test_slurm.py"))["started_cluster"]("start"):
        printed = study.run(*command, there)
        (tmp_path / "in/web/0.json.gz").write_bytes(b"{oops")
        failed = study.run(*command, tmp_path / "failed", status=2)
    assert re.findall(r"(\w+): queued as job", printed) == ["Signing", "Matching", "Writing"]
    assert all((there / name).read_bytes() == (here / name).read_bytes() for name in found)
    assert (study.root / "set-up").exists() and not list(tmp_path.rglob("oops"))
    assert "web/0.json.gz line 1: it is not valid JSON" in failed
    (script,) = (tmp_path / "failed").rglob("launch_script.slurm")
    assert "--time=5" in script.read_text()
    files = [path for path in (tmp_path / "failed").rglob("*") if path.is_file()]
    assert not any(b"not-for-scripts" in path.read_bytes() for path in files)
