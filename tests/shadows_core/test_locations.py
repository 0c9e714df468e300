"""URLs, against a real S3 server and a real web server on loopback."""

import gzip
import http.server
import json
import os
import re
import socket
import socketserver
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from s3fs import S3FileSystem
from xopen import xopen

from data_interventions.sources.files import Files
from shadows_core.errors import InputError
from shadows_core.inputs import InputChanged, noting_inputs, watching
from shadows_core.locations import Url, locate, matches, refuse_secrets
from shadows_core.records import read_records

pytestmark = pytest.mark.xdist_group("s3")

RANDOM = np.random.default_rng(0)
#: About 1 MB, which does not shrink much, so that it takes several requests.
ROWS = [{"id": str(n), "text": RANDOM.bytes(250).hex()} for n in range(2000)]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


def rows_of(url):
    return [record.fields for record in read_records(locate(url))]


@contextmanager
def serving(server):
    threading.Thread(target=partial(server.serve_forever, 0.02), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.socket.close()


@pytest.fixture
def environment(monkeypatch):
    """Changes AWS_*, as a new process would see them."""

    def change(**values):
        for name, value in values.items():
            monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name)
        S3FileSystem.clear_instance_cache()

    yield change
    S3FileSystem.clear_instance_cache()


@pytest.fixture
def proxy(s3, environment):
    """Notes each request to the server, and cuts the answers to those that `drops` names."""
    port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            self.cut = False
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as store:
                threading.Thread(target=self.answer, args=[store], daemon=True).start()
                while data := self.request.recv(2**16):
                    if re.match(rb"(GET|HEAD) ", data):
                        server.requests.append(request := data.decode().lower())
                        self.cut = server.drops(request)
                    store.sendall(data)

        def answer(self, store):
            with suppress(OSError):
                while data := store.recv(2**16):
                    self.request.sendall(data[: len(data) * 3 // 4] if self.cut else data)
                    if self.cut:
                        self.request.shutdown(socket.SHUT_RDWR)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
    server.daemon_threads, server.requests, server.drops = True, [], lambda _: False
    with serving(server) as endpoint:
        environment(AWS_ENDPOINT_URL=endpoint)
        yield server


def test_every_format_gives_the_records_that_it_gives_on_disk(s3, bucket, tmp_path):
    for name in ("a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.jsonl.bz2"):
        with xopen(tmp_path / name, "wb", threads=0) as file:
            file.write(LINES)
    table = pa.Table.from_pylist(ROWS)
    parquet.write_table(table, tmp_path / "a.parquet", row_group_size=300)
    feather.write_feather(table, tmp_path / "a.arrow")
    table.to_pandas().to_csv(tmp_path / "ü +%20.csv", index=False)
    (tmp_path / "a.json").write_text(json.dumps(ROWS, indent=1))
    for path in tmp_path.iterdir():
        s3.put_file(path, f"{bucket}/{path.name}")
        assert rows_of(f"{bucket}/{path.name}") == ROWS, path


@pytest.mark.parametrize("store", ["s3", "memory"])
def test_patterns_find_what_they_find_on_disk(store, request, tmp_path):
    top = request.getfixturevalue("bucket") if store == "s3" else f"memory://{tmp_path.name}"
    fs = request.getfixturevalue("s3") if store == "s3" else fsspec.filesystem("memory")
    names = "a.jsonl a[1].jsonl a1.jsonl web/b.txt web/README.txt web/.c.txt web/x/y/d.jsonl"
    for name in [*names.split(), "web.v2/e.txt", "web/.git/f.txt", "web/_SUCCESS"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("{}")
        fs.pipe(f"{top}/{name}", b"{}")
    patterns = "*.jsonl a[1].jsonl a[0-9].jsonl a?.jsonl web web/ w* **/*.jsonl web/**/*.txt */x"
    for pattern in ["", *patterns.split(), "web/.*.txt", "web//b.txt"]:
        here = Files(tmp_path).find([f"file://{tmp_path}/{pattern}"], "key")
        there = Files(tmp_path).find([f"{top}/{pattern}"], "key")
        assert [str(url) for url in there] == [f"{top}/{p.relative_to(tmp_path)}" for p in here]


def test_a_long_listing_is_whole_and_gives_fingerprints_with_no_request_each(s3, bucket, proxy):
    s3.pipe({f"{bucket}/web/{n:04}.txt": b"%d" % n for n in range(1100)})
    files = Files(Path())
    before = files.fingerprints(found := files.find([f"{bucket}/web/*.txt"], "key"))
    assert [url.name for url in found] == [f"{n:04}.txt" for n in range(1100)]
    assert len(proxy.requests) == 2
    assert all("list-type=2" in request for request in proxy.requests)

    s3.pipe({f"{bucket}/web/1050.txt": b"edit", f"{bucket}/web/0007.txt": b"7"})
    after = files.fingerprints(files.find([f"{bucket}/web"], "key"))
    assert [n for n in range(1100) if before[n] != after[n]] == [1050]
    assert files.fingerprints([locate(f"{bucket}/web/1050.txt")]) == [after[1050]]

    proxy.drops = lambda request: "continuation-token" in request
    with pytest.raises(InputError, match="cannot be read"):
        files.find([f"{bucket}/*/*.txt"], "key")


def test_a_dropped_connection_is_tried_again_or_fails(s3, bucket, proxy, monkeypatch):
    monkeypatch.setattr(S3FileSystem, "retries", 1)
    s3.pipe({f"{bucket}/a.jsonl": LINES, f"{bucket}/b.jsonl": LINES})
    dropped = []

    def later_range(request):
        return bool(re.search("range: bytes=[1-9]", request))

    proxy.drops = lambda r: later_range(r) and len(dropped) < 2 and not dropped.append(r)
    assert rows_of(f"{bucket}/a.jsonl") == ROWS
    assert len(dropped) == 2

    proxy.drops = later_range
    with pytest.raises(InputError, match=r"b\.jsonl cannot be read .* run again"):
        rows_of(f"{bucket}/b.jsonl")


@pytest.mark.parametrize("read_before", [0, 1, 500])
def test_an_object_that_changes_after_its_listing_is_caught(s3, bucket, read_before):
    s3.pipe(f"{bucket}/a.jsonl", LINES)
    records = read_records(*matches(f"{bucket}/*"))
    for _ in range(read_before):
        next(records)
    s3.pipe(f"{bucket}/a.jsonl", LINES.replace(b"a", b"b"))
    with pytest.raises(InputChanged, match=r"a\.jsonl changed while it was in use"):
        list(records)


def test_a_stage_reads_no_other_version_than_its_spec_has(s3, bucket, tmp_path):
    files = Files(tmp_path)
    s3.pipe(f"{bucket}/a.txt", b"one")
    with noting_inputs() as watch:
        files.fingerprints(files.find([bucket], "key"))
    with watching(watch, tmp_path):
        files.find([bucket], "key")
        s3.pipe(f"{bucket}/a.txt", b"two")
        with pytest.raises(InputChanged, match=r"a\.txt changed"):
            files.find([bucket], "key")


def test_each_failure_names_its_cause_and_no_secret(s3, bucket, environment):
    def error(url):
        with pytest.raises(InputError) as raised:
            Files(Path()).find([url], "key")
        assert "hunter2" not in str(raised.value)
        return str(raised.value)

    s3.pipe(f"{bucket}/web/a.txt", b"text")
    assert 'Did you mean "web"?' in error(f"{bucket}/wep")
    assert "no file matches" in error(f"{bucket}/web/*.jsonl")
    for rest in ("", "/web", "/web/*.txt"):
        assert "bucket does not exist" in error(f"s3://absent{rest}")
    environment(AWS_SECRET_ACCESS_KEY="hunter2")
    for rest in ("", "/web/a.txt", "/web/*.txt"):
        assert "access is denied" in error(bucket + rest)
    environment(AWS_SECRET_ACCESS_KEY=None, AWS_ACCESS_KEY_ID=None)
    assert "AWS_ACCESS_KEY_ID" in error(bucket)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        environment(AWS_ENDPOINT_URL=endpoint, AWS_ACCESS_KEY_ID="a", AWS_SECRET_ACCESS_KEY="b")
        assert "AWS_ENDPOINT_URL" in error(f"{bucket}/web")


@pytest.mark.parametrize(
    ("protocol", "module", "extra"), [("gs", "gcsfs", "gcs"), ("az", "adlfs", "azure")]
)
def test_a_missing_back_end_names_its_extra(protocol, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, protocol, raising=False)
    with pytest.raises(InputError, match=rf"pip install 'benchmark-shadows\[{extra}\]'"):
        matches(f"{protocol}://bucket/web")


@pytest.mark.parametrize(
    "url",
    [
        "s3://KEY:hunter2@bucket/a.jsonl",
        "s3://KEY:12/hunter2+x@bucket/a.jsonl",
        "https://hunter2@host.invalid/a.jsonl",
        "sftp://me:hunter2@host.invalid:22/a.jsonl",
        "https://host.invalid/a.jsonl?X-Amz-Expires=9&X-Amz-Signature=hunter2",
        "az://box/a.jsonl?sv=2024&sig=hunter2",
        "zip://a.jsonl::https://host.invalid/a.zip?token=hunter2",
    ],
)
def test_a_url_with_a_secret_is_refused_and_not_repeated(url):
    for refuse in (locate, lambda url: refuse_secrets({"a": [f"source.paths=[{url}]"]})):
        with pytest.raises(InputError, match="environment") as raised:
            refuse(url)
        assert "hunter2" not in str(raised.value)


def test_names_with_an_at_sign_or_a_colon_are_no_secrets():
    urls = ["abfs://box@account.invalid/a", "hf://datasets/a/b@main/c", "http://[::1]:80/a@b"]
    for url in [*urls, "http://host.invalid:80/a@b", "s3://bucket/key=1/12:30/a@b?.txt"]:
        assert locate(url) == Url(url)
    refuse_secrets({"op": "filter", "pattern": r"https?://\S+\?token=\w+"})
    refuse_secrets("Text that names https://host.invalid/?q=1 and me@host.invalid")


def test_a_web_server_with_no_ranges_or_etags_is_read_whole(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(LINES, 1))
    parquet.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with serving(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)) as site:
        assert rows_of(f"{site}/a.jsonl.gz") == rows_of(f"{site}/a.parquet") == ROWS
        with pytest.raises(InputError, match="no file matches"):
            Files(tmp_path).find([f"{site}/b.jsonl"], "key")
        with pytest.raises(InputError, match="URL of each file"):
            matches(f"{site}/*.parquet")
