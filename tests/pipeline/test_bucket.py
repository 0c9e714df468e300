"""The commands, on data in a bucket of a real S3 server."""

import io
import json
import os
import sys

import pandas as pd
import pytest
from xopen import xopen

import benchmark_shadows
from data_interventions.corpus.user_files import named_fingerprints
from data_interventions.sources.builtin import sotu_files
from data_interventions.sources.files import Files
from pipeline import cli
from shadows_core.errors import InputError

pytestmark = pytest.mark.xdist_group("s3")

SIGNED = "https://host.invalid/a.jsonl?X-Amz-Signature=hunter2"


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def shard(number):
    texts = sotu_files()[-1 - number].read_text("utf-8").splitlines()
    rows = [{"id": f"{number}-{n}", "text": text} for n, text in enumerate(texts) if text.strip()]
    with xopen(packed := io.BytesIO(), "wb", format="zst", threads=0) as file:
        file.write(lines(rows))
    return packed.getvalue()


@pytest.fixture
def shadows(monkeypatch, capsys):
    """Runs a command in this process, and gives what it printed."""

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["shadows", *map(str, words)])
        for name in ("collect_rarely", "spin_briefly", "gc.freeze"):
            monkeypatch.setattr(f"{cli.__name__}.{name}", lambda: None)
        with pytest.raises(SystemExit) as ended:
            cli.main()
        printed = "".join(capsys.readouterr())
        assert ended.value.code == status, printed
        return printed

    return run


@pytest.mark.long
def test_a_study_trains_from_a_bucket_and_reruns_only_for_an_edit(make_study, s3, bucket):
    s3.pipe({f"{bucket}/web/{n:02}.jsonl.zst": shard(n) for n in range(24)})
    s3.pipe(f"{bucket}/other.txt", sotu_files()[0].read_bytes())
    items = [
        {"question": f"Is {n} odd?", "choices": ["no", "yes"], "label": n % 2} for n in range(6)
    ]
    s3.pipe(f"{bucket}/odd.jsonl", lines(items))
    study = make_study()
    study.configure(
        *("preset=smoke", "source=files", f"source.paths=[{bucket}/web/*.jsonl.zst]"),
        *("source.sample=1e5tokens", f"source.out_of_domain=[{bucket}/other.txt]"),
        f"+benchmarks.odd={{path:{bucket}/odd.jsonl}}",
    )
    study.run("shadows", "submit", "--local")
    assert b"odd" in study.tables()["scores.csv"]
    pool = json.loads((study.root / "work/pool/pool.json").read_bytes())
    assert 0.1 < pool["sources"]["source"]["sample"] < 0.9
    secret = os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    assert not [p for p in study.root.rglob("*") if p.is_file() and secret in p.read_bytes()]

    s3.pipe({f"{bucket}/web/03.jsonl.zst": shard(3), f"{bucket}/web/notes.txt": b"No match."})
    assert study.repro("train@coverage-0") == ["resolve"]
    s3.pipe(f"{bucket}/web/03.jsonl.zst", shard(30))
    assert {"pool", "train@coverage-0"} <= set(study.repro("train@coverage-0"))


def test_a_secret_is_refused_before_anything_has_it(make_study, shadows, monkeypatch):
    monkeypatch.chdir(root := make_study().root)
    for override in (f"source.paths=[{SIGNED}]", f"+benchmarks.mine={{path:'{SIGNED}'}}"):
        printed = shadows("configure", "source=files", override, status=2)
        with pytest.raises(InputError, match="environment") as raised:
            benchmark_shadows.Study(root).configure("source=files", override)
        assert "hunter2" not in printed + str(raised.value)
    assert not [p for p in root.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]

    (root / "conf/source/mine.yaml").write_text(f"kind: files\npaths: ['{SIGNED}']\n")
    assert "hunter2" not in shadows("configure", "source=mine", status=2)
    assert "hunter2" not in (root / "params.yaml").read_text()


def test_the_corpus_commands_read_urls_and_write_no_folder_named_after_one(
    s3, bucket, shadows, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    s3.pipe({f"{bucket}/web/{n}.jsonl": lines([{"text": "same"}, {"text": n}]) for n in "ab"})
    assert json.loads(shadows("corpus", "stats", f"{bucket}/web", "--json"))["documents"] == 4
    dedup = ("corpus", "dedup", f"{bucket}/web/*.jsonl", "--method", "exact", "--out")
    assert "--out takes no s3:// URL" in shadows(*dedup, f"{bucket}/a.jsonl", status=2)
    assert not list(tmp_path.iterdir())
    shadows(*dedup, "a.jsonl")
    assert (tmp_path / "a.jsonl").read_bytes() == lines({"text": t} for t in ("same", "a", "b"))


def test_a_table_in_a_bucket_gives_the_comparison_that_it_gives_here(s3, bucket, shadows, tmp_path):
    rows = [
        (c, s, 10, "loss", 2 + d + s * d / 9) for c, d in (("a", 0), ("b", 1)) for s in range(3)
    ]
    table = pd.DataFrame(rows, columns=["condition", "seed", "step", "metric", "value"])
    s3.pipe(f"{bucket}/runs.csv", table.to_csv(index=False).encode())
    shadows("compare", f"{bucket}/runs.csv", "--control", "a", "--out", tmp_path)
    (difference,) = pd.read_csv(tmp_path / "contrasts.csv")["difference"]
    assert difference == pytest.approx(1 + 1 / 9)
    for command in (
        ("forecast", "--params", "1B", "--tokens", "1e10"),
        ("mixture", "--weights", "w*", "--objective", "loss"),
    ):
        assert f"{bucket}/runs.csv" in shadows(*command, f"{bucket}/runs.csv", status=2)


def test_an_image_is_found_from_the_folder_of_its_record(s3, bucket, tmp_path):
    from PIL import Image

    from shadows_core.images import read_image
    from shadows_core.locations import locate

    Image.new("RGB", (3, 2), "red").save(tmp_path / "a.png")
    s3.put_file(tmp_path / "a.png", f"{bucket}/images/a.png")
    assert read_image("../images/a.png", locate(f"{bucket}/items")).getpixel((2, 1)) == (255, 0, 0)
    with pytest.raises(InputError, match="does not exist"):
        read_image("b.png", locate(bucket))


@pytest.mark.parametrize("name", ["lists/a.txt", "lists", "lists/*.txt"])
def test_an_object_that_a_functions_argument_names_is_watched(s3, bucket, tmp_path, name):
    def seen(content):
        s3.pipe(f"{bucket}/lists/a.txt", content)
        return named_fingerprints({"words": [f"{bucket}/{name}"]}, Files(tmp_path))

    assert seen(b"one") == seen(b"one") != seen(b"two")
    texts = [f"{bucket}/absent", f"{bucket}-absent/a", "http://127.0.0.1:9/page"]
    assert not named_fingerprints(texts, Files(tmp_path))
