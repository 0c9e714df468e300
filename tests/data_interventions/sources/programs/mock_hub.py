"""Reads a data set from a Hub of our own on loopback, and prints what happened as JSON.

It is a program because the Hub's libraries read their address from the environment on import.
"""

import gzip
import hashlib
import json
import os
import pickle
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

COMMIT = "a" * 40
TEXTS = [[f"Row {row} of shard {shard}. " * 30 for row in range(50)] for shard in range(3)]
FILES = {
    f"data/train-{shard}.jsonl": "".join(json.dumps({"text": t}) + "\n" for t in texts).encode()
    for shard, texts in enumerate(TEXTS)
} | {"README.md": b"A card.\n", "other/test.jsonl.gz": gzip.compress(b'{"text": "a"}\n')}
api_calls, refusals = [], []


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if path.startswith("/api/"):
            api_calls.append(path)
        if refusals and refusals[0] in path:
            refusals.pop(0)
            self.answer(429, b"{}")
        elif "/us/text" not in path:
            self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in path:
            self.answer(200, json.dumps(self.tree(path.partition(COMMIT)[2].strip("/"))).encode())
        elif path.startswith("/api/"):
            self.answer(200, json.dumps({"id": "us/text", "sha": COMMIT}).encode())
        elif content := FILES.get(path.partition(f"{COMMIT}/")[2]):
            first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
            part = content[int(first) : int(last or len(content)) + 1]
            self.answer(200, part, {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'})
        else:
            self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def tree(self, folder):
        entries = [{"type": "directory", "path": name} for name in ("data", "other")]
        entries += [{"type": "file", "path": n, "size": len(c)} for n, c in FILES.items()]
        is_recursive = "recursive=true" in self.path.lower()
        return [
            entry | {"oid": COMMIT}
            for entry in entries
            if entry["path"].rpartition("/")[0] == folder or (is_recursive and not folder)
        ]

    def answer(self, status, body, headers=()):
        self.send_response(status)
        sent = {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **dict(headers)}
        for name, value in sent.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def main(folder):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ.update(
        HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}",
        HF_HOME=str(folder / "hf"),
        HF_UPDATE_DOWNLOAD_COUNTS="0",
        USE_TORCH="0",
    )
    from huggingface_hub import HfFileSystem

    from data_interventions.config import PoolConfig, Source, SourceConfig
    from data_interventions.pool.estimate import estimate_size
    from data_interventions.sources import hub
    from data_interventions.sources.files import Files
    from data_interventions.sources.parts import list_parts

    hub._PAUSES = (0,) * 3
    files, found = Files(folder, folder / "cache"), {}
    named = {"name": "us/text", "revision": COMMIT, "paths": ("data/*",)}

    def size(**source):
        estimate = estimate_size(SourceConfig(**source), PoolConfig(), files)
        return estimate and estimate.tokens

    for name, content in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    found["sizes"] = [size(**named), size(paths=("data",)), size(**named | {"name": "us/none"})]

    HfFileSystem.clear_instance_cache()
    refusals[:] = ["/revision/"] * 2
    sent = [pickle.dumps(part) for part in list_parts(Source(**named), files, "source", 1e9)]
    found["refusals_left"] = len(refusals)

    HfFileSystem.clear_instance_cache()  # as in a new worker
    api_calls.clear()
    parts = map(pickle.loads, sent)
    rows = [[record.fields["text"] for record in p.stream.records(p.shard)] for p in parts]
    found["rows_are_equal"] = rows == TEXTS
    size(**named)
    list_parts(Source(**named), files, "source", 1e9)
    found["later_api_calls"] = list(api_calls)

    HfFileSystem.clear_instance_cache()
    refusals[:] = ["/revision/"] * 9
    try:
        next(hub.Stream(Source(**named), files, "source").records(None))
    except ValueError as error:
        found["error"] = str(error)
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
