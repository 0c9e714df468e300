"""Running the checks, and writing doctor.json."""

import platform
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline.doctor.check import Check, Failed, Finding, Site, Skipped, Status
from pipeline.doctor.worker import Worker
from shadows_core.errors import InputError, nearest
from shadows_core.formats import Format
from train.launch import Placement

_INSTALL = (
    "Install the project in a new virtual environment, with `pip install -c constraints.txt .`."
)
_BUILD = "Try the versions of constraints.txt, or another node."
_RANKS = "Run again with NCCL_DEBUG=INFO, and try NCCL_P2P_DISABLE=1."
_NETWORK = (
    "Open the nodes' ports to each other, or set launcher.main_address, GLOO_SOCKET_IFNAME and "
    "NCCL_SOCKET_IFNAME to the network that joins them."
)


def checks(device: str) -> list[Check]:
    """The checks that need a GPU are always listed. The others run on `device`."""
    devices = dict.fromkeys((device, "cuda"))
    ranks = _RANKS if device == "cuda" else _BUILD
    return [
        Check("libraries", "machine.libraries", _INSTALL, is_vital=True),
        Check(
            "cuda_driver",
            "machine.driver",
            "Install a build of torch that suits these GPUs.",
            is_vital=True,
        ),
        Check("disk", "machine.disk", "Free some space, or keep studies on another file system."),
        Check("flock", "machine.flock", "Have it mounted with `flock`, or use another."),
        Check(f"{device}_compiler", "machine.compiler", "Set launcher.compile=false."),
        *(
            Check(f"{on}_loss_{precision}", "training.loss", _BUILD, (on, precision))
            for on in devices
            for precision in ("float32", "tf32", "bf16")
            if (on, precision) != ("cpu", "tf32")
        ),
        Check(
            "cuda_loss_compiled",
            "training.loss",
            "Set launcher.compile=false.",
            ("cuda", "bf16", True),
        ),
        Check(f"{device}_ddp", "training.ranks", ranks),
        *(
            Check(f"{device}_zero{n}", "training.ranks", f"Use launcher=ddp. {ranks}", (n,))
            for n in (1, 2, 3)
        ),
        Check(f"{device}_resume", "training.resume", _BUILD),
        *(Check(f"{on}_spectra", "measures.spectra", _BUILD, (on,)) for on in devices),
        *(Check(f"{on}_scores", "measures.scores", _BUILD, (on,)) for on in devices),
        Check("cuda_memory", "speed.memory", "Set launcher.micro_batch_size.", ("cuda",)),
        Check(
            f"{device}_speed",
            "speed.speed",
            "See that nothing else uses the device, and that compiling works.",
        ),
        Check("nodes_disk", "nodes.disk", "Keep studies on a file system that all nodes share."),
        Check(
            "nodes_flock",
            "nodes.flock",
            "Have it mounted with `flock`; until then, never start one run on two nodes.",
        ),
        Check("nodes_interface", "nodes.interface", _NETWORK),
        Check("nodes_ddp", "training.ranks", _NETWORK, (None, 2)),
        Check("nodes_zero2", "training.ranks", _NETWORK, (2, 2)),
    ]


DOCTOR = Format("benchmark-shadows-doctor", 1)

_MOST_SECONDS = 900


def require_known(only: Sequence[str]) -> None:
    names = [check.name for device in ("cpu", "cuda") for check in checks(device)]
    for part in only:
        if not any(part in name for name in names):
            raise InputError(f'No check has "{part}" in its name.{nearest(part, names)}')


def examine(out: Path, only: Sequence[str], placement: Placement | None = None) -> list[Finding]:
    """Run the checks that have one of `only` in their name, or all, up to a vital one's failure."""
    require_known(only)
    out.mkdir(parents=True, exist_ok=True)
    (out / "doctor.json").unlink(missing_ok=True)
    with (
        (out / "doctor.log").open("wb") as log,
        tempfile.TemporaryDirectory(prefix="trial-", dir=out, ignore_cleanup_errors=True) as folder,
        closing(Worker(log)) as worker,
    ):
        site = Site(Path(folder).resolve(), placement=placement)
        try:
            worker.begin("machine.usable_gpus")
            site = replace(site, gpus=worker.result(_MOST_SECONDS))
        except Failed:  # these checks say why
            only = only and [*only, *(c.name for c in checks(site.device) if c.is_vital)]
        chosen = [c for c in checks(site.device) if any(p in c.name for p in only or [""])]
        if not chosen:
            raise InputError(f"No such check runs on {site.device}. Choose others with --only.")
        findings = []
        for number, check in enumerate(chosen, 1):
            findings.append(find(check.name, partial(_call, worker, check, site), check.remedy))
            if check.is_vital and findings[-1].status == "failed":
                print("The install is broken. Mend it, and run the checks again.")
                reason = f"Not run, since {check.name} failed."
                return [*findings, *(Finding(c.name, "skipped", reason) for c in chosen[number:])]
        return findings


def _call(worker: Worker, check: Check, site: Site) -> str:
    worker.begin(check.function, site, *check.arguments)
    return str(worker.result(_MOST_SECONDS))


def find(name: str, check: Callable[[], str], remedy: str) -> Finding:
    start = time.monotonic()
    status: Status
    try:
        status, detail = "passed", check()
    except Skipped as reason:
        status, detail = "skipped", str(reason)
    except Failed as cause:
        status, detail = "failed", f"{cause} {remedy}"
    except InputError as error:  # it names a remedy of its own
        status, detail = "failed", str(error)
    return shown(Finding(name, status, detail, round(time.monotonic() - start, 1)))


def shown(finding: Finding) -> Finding:
    status = finding.status.upper() if finding.status == "failed" else finding.status
    print(f"{status:8}{finding.name:20}{finding.detail}", flush=True)
    return finding


def conclude(findings: Sequence[Finding], out: Path) -> int:
    """Write doctor.json, and give the exit status."""
    statuses = [finding.status for finding in findings]
    passed = "failed" not in statuses
    path = out / "doctor.json"
    DOCTOR.write(path, {"passed": passed, "host": platform.node(), "checks": list(findings)})
    counts = (f"{statuses.count(status)} {status}" for status in ("passed", "failed", "skipped"))
    print(f"{', '.join(counts)}. See {path}.")
    return int(not passed)
