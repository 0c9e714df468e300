import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_interventions.config import Source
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
