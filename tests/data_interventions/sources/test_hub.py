import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_interventions.config import Source
from data_interventions.sources import hub
from data_interventions.sources.files import Files
from data_interventions.sources.parts import list_parts
from shadows_core.errors import InputError


def test_datasets_loaders_give_the_pool_of_the_plain_files(make_bench, make_texts, tmp_path):
    rows = [{"text": text, "domain": "ab"[n % 2]} for n, text in enumerate(make_texts(120))]
    (tmp_path / "set").mkdir()
    for number, some in enumerate((rows[:70], rows[70:])):
        pq.write_table(pa.Table.from_pylist(some), tmp_path / "set" / f"train-{number}.parquet")
        lines = "".join(json.dumps(row) + "\n" for row in some)
        (tmp_path / f"{number}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    expected = make_bench(paths=("set",)).pool.identity

    assert len(list_parts(Source(name="set"), Files(tmp_path), "source", 1e9)) == 2
    assert make_bench(name="set").pool.identity == expected
    assert make_bench(name="json", paths=("*.gz",)).pool.identity == expected
    assert (
        make_bench(name="set", max_records=90).pool.manifest["sources"]["source"]["records"] == 90
    )
    with pytest.raises(InputError, match=r"`datasets` could not read .*split"):
        make_bench(name="set", split="tset")


def test_the_hub_gives_a_size_is_asked_once_and_may_refuse_for_a_while(tmp_path):
    program = Path(__file__).parent / "programs/mock_hub.py"
    own = {k: v for k, v in os.environ.items() if not re.match("(?i)HF_|.*proxy", k)}
    done = subprocess.run([sys.executable, program, tmp_path], env=own, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    found = json.loads(done.stdout)
    on_the_hub, of_its_copy, unknown = found["sizes"]
    assert on_the_hub == of_its_copy > 0
    assert unknown is None
    assert (found["refusals_left"], found["rows_are_equal"]) == (0, True)
    assert found["later_api_calls"] == []
    assert "429" in found["error"]
    assert "finished shards are kept" in found["error"]


def test_a_refusal_in_the_middle_of_a_shard_loses_and_repeats_no_row(tmp_path, monkeypatch):
    refusals = [3, 7]

    class Rows:
        def __iter__(self):
            for number in range(10):
                if refusals[:1] == [number]:
                    cause = OSError(refusals.pop(0))
                    cause.response = SimpleNamespace(status_code=503)
                    raise ConnectionError("Server Disconnected") from cause
                yield {"number": number}

    monkeypatch.setattr(hub, "_stream", lambda *_: Rows())
    monkeypatch.setattr(hub, "_PAUSES", (0, 0))
    records = hub.Stream(Source(name="us/text"), Files(tmp_path), "source").records(None)
    assert [(r.line, r.fields["number"]) for r in records] == [(n + 1, n) for n in range(10)]
