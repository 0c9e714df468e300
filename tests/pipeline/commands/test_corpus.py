import gzip
import json
import math
import signal

import pytest
from typer.testing import CliRunner

from pipeline.commands.corpus import app
from shadows_core.errors import InputError

LONG = " ".join(f"w{chr(97 + number % 26)}{chr(97 + number // 26)}" for number in range(300))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, words, catch_exceptions=False).stdout


def test_stats_counts_documents_words_and_copies(run, tmp_path):
    (tmp_path / "a.csv").write_text("Text;domain\né b;x\né b;x\n;x\nB, c!;y\n", encoding="utf-8")
    found = json.loads(run("stats", "a.csv", "--json"))
    expected = {
        "documents": 3,
        "characters": 11,
        "bytes": 13,
        "empty": 1,
        "words": 6,
        "unique_words": 4,
        "vocabulary": 3,
        "exposures": {"1": 1, "2": 1},
        "unigram_entropy": pytest.approx(-sum(p * math.log(p) for p in (1 / 2, 1 / 3, 1 / 6))),
        "domains": {"x": 6 / 11, "y": 5 / 11},
    }
    assert {name: found[name] for name in expected} == expected
    assert "documents" in run("stats", "a.csv")


def test_a_terminated_dedup_leaves_nothing_behind(tmp_path, monkeypatch):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("multiprocessing.active_children", list)  # those of other tests
    monkeypatch.setattr(
        "data_interventions.deduplicate._line", lambda _: signal.raise_signal(signal.SIGTERM)
    )
    assert CliRunner().invoke(app, ["dedup", "a.jsonl", "--out", "b.jsonl"]).exit_code == 143
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


def test_an_empty_file_has_no_documents(run, tmp_path):
    (tmp_path / "a.jsonl").touch()
    assert json.loads(run("stats", "a.jsonl", "--json"))["documents"] == 0
    assert json.loads(run("dedup", "a.jsonl", "--out", "b.jsonl", "--json"))["kept"] == 0


def test_dedup_keeps_the_first_of_grouped_exactly_as_it_was_written(run, tmp_path):
    lines = [
        json.dumps({"id": 2**70, "text": LONG, "meta": {"a": [1.0, None]}}),
        '{"text": "Short",   "url": "a"}',
        json.dumps({"text": f"{LONG} more", "url": "A "}),
        '{"text": "Short"}',
        '{"text": "Other"}',
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(lines[:2]))
    (tmp_path / "b.jsonl").write_text("\n".join(lines[2:]))

    def kept(*options):
        run("dedup", "*.jsonl", "--out", "out/c.jsonl.gz", *options)
        written = gzip.decompress((tmp_path / "out" / "c.jsonl.gz").read_bytes())
        return [lines.index(line) for line in written.decode().splitlines()]

    assert kept() == [0, 1, 4]
    assert kept("--method", "exact") == [0, 1, 2, 4]
    assert kept("--field", "url", "--missing", "keep") == [0, 1, 3, 4]
    assert len(kept("--fraction", "0.5")) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--out", "a.jsonl"), "one of the files to read"),
        (("--out", "b.csv"), "no name for JSON Lines"),
        (("--out", "b.jsonl"), r"a.jsonl line 2: .* use --skip-bad-rows"),
        (("--out", "b.jsonl", "--skip-bad-rows", "--field", "ur"), 'Did you mean "url"'),
    ],
)
def test_a_refused_dedup_writes_nothing(run, tmp_path, options, message):
    content = '{"text": "a", "url": "u"}\n{"text": \n'
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(InputError, match=message):
        run("dedup", "a.jsonl", *options)
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


def test_a_file_in_another_encoding_is_read_once_that_is_named(run, tmp_path):
    (tmp_path / "a.txt").write_bytes("Dün şehirde yağmur yağdı.".encode("cp1254"))
    for command in (("stats", "a.txt"), ("dedup", "a.txt", "--out", "b.jsonl")):
        with pytest.raises(InputError, match=r"line 1: .* --encoding NAME"):
            run(*command)
        run(*command, "--encoding", "cp1254")
    assert json.loads((tmp_path / "b.jsonl").read_bytes()) == {"text": "Dün şehirde yağmur yağdı."}
