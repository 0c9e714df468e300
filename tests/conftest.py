import json
import os
import resource
import runpy
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# No client may find real credentials, a metadata address or a real cloud. This port is ours, and
# nothing listens on it.
_NOWHERE = socket.socket()
_NOWHERE.bind(("127.0.0.1", 0))
for _name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
    del os.environ[_name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL=f"http://127.0.0.1:{_NOWHERE.getsockname()[1]}",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_DEFAULT_REGION="us-east-1",
)


@pytest.fixture(scope="session")
def synthetic(pytestconfig):
    """perf/synthetic_study.py: the files of finished runs, with planted effects."""
    return SimpleNamespace(**runpy.run_path(str(pytestconfig.rootpath / "perf/synthetic_study.py")))


@pytest.fixture(scope="session")
def shared():
    """The folder of real text, benchmarks and reference values that SHADOWS_SHARED names."""
    folder = os.environ.get("SHADOWS_SHARED")
    if not folder:
        pytest.skip("SHADOWS_SHARED names no folder of outside data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def full_disk():
    """Within the context that it gives, no file grows past `room` bytes."""

    @contextmanager
    def full_disk(room=0):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return full_disk


@pytest.fixture(autouse=True)
def outside_any_study(monkeypatch):
    """A command enters its study for the rest of the process, which here goes on to other tests."""
    monkeypatch.setenv("SHADOWS_STUDY", "")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """An fsspec file system for SeaweedFS on loopback, to which AWS_* point from here on."""
    if not (weed := shutil.which("weed")):
        refuse = pytest.fail if os.environ.get("SHADOWS_REQUIRE_S3") else pytest.skip
        refuse("SeaweedFS is not installed (no weed on PATH); .ci/run installs it")
    from s3fs import S3FileSystem

    folder, key, secret = tmp_path_factory.mktemp("seaweed"), "tester", uuid.uuid4().hex
    user = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}]}
    user["actions"] = ["Admin", "Read", "List", "Write"]
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    with ExitStack() as held:
        ports = {
            f"{server}.port{kind}": held.enter_context(
                socket.create_server(("127.0.0.1", 0))
            ).getsockname()[1]
            for server in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
    flags = ports | {
        **{"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": folder, "master.telemetry": "false"},
        **{"s3": "true", "s3.config": "s3.json", "s3.port.iceberg": 0, "s3.iam": "false"},
        **{"filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock"},
        **{"master.peers": "none", "master.volumeSizeLimitMB": 256, "volume.max": 1000},
        **{"volume.minFreeSpace": "0"},
    }
    command = [weed, "server", *(f"-{name}={value}" for name, value in flags.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
            patch.setenv("AWS_ACCESS_KEY_ID", key)
            patch.setenv("AWS_SECRET_ACCESS_KEY", secret)
            S3FileSystem.clear_instance_cache()
            fs = S3FileSystem(use_listings_cache=False, skip_instance_cache=True)
            for _ in range(600):
                with suppress(OSError):
                    socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
                    fs.makedirs("ready", exist_ok=True)
                    fs.pipe("ready/object", bytes(4096))
                    break
                assert server.poll() is None, (folder / "log").read_text()[-2000:]
                time.sleep(0.2)
            yield fs
        finally:
            server.kill()


@pytest.fixture
def bucket(s3):
    """The URL of a new, empty bucket."""
    s3.mkdir(name := f"test-{uuid.uuid4().hex[:12]}")
    return f"s3://{name}"
