"""What two nodes must share: files, locks and a network. As a program, it answers for one node."""

import fcntl
import json
import os
import platform
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

from pipeline.doctor.check import Failed, Site
from pipeline.doctor.machine import is_locked
from pipeline.doctor.worker import child_environment
from train.engines.network import interface_towards, listen

_SECONDS_TO_CONNECT = 20


def disk(site: Site) -> str:
    site.nodes()
    (site.folder / "question").write_text("Do you see this?")
    hosts, answers = _ask(site, "answer")
    if not all((site.folder / name).is_file() for name in answers):
        raise Failed(f"Files that {hosts} write in {site.folder.parent} do not all show.")
    return f"{hosts} see each other's files."


def flock(site: Site) -> str:
    site.nodes()
    with (site.folder / "held").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        hosts, answers = _ask(site, "lock")
    if not all(answers):
        raise Failed(f"A lock in {site.folder.parent} does not hold across {hosts}.")
    return f"A lock holds across {hosts}."


def interface(site: Site) -> str:
    placement = site.nodes()
    address, port = placement.main_address or "", placement.main_port or 0
    with listen(address, port):
        hosts, answers = _ask(site, "connect", address, str(port))
    return f"{hosts} reach {address}, port {port}; the second by {answers[-1]}."


def _ask(site: Site, question: str, *arguments: str) -> tuple[str, list[Any]]:
    """The nodes' names, and their answers in order."""
    placement = site.nodes()
    own = [placement.node_rank_variable, question, str(site.folder), *arguments]
    done = subprocess.run(
        [*placement.prefix, sys.executable, "-P", "-m", __name__, *own],
        input="",
        capture_output=True,
        text=True,
        env=child_environment(),
    )
    lines = [line for line in done.stdout.splitlines() if line.startswith('{"rank"')]
    replies = sorted(map(json.loads, lines), key=lambda reply: reply["rank"])
    if len(replies) < 2:
        cause = " ".join(done.stderr.split())[-400:]
        raise Failed(f"{len(replies)} of two nodes could run {sys.executable} ({cause}).")
    for reply in replies:
        if "error" in reply:
            raise Failed(f"On {reply['host']}: {reply['error']}.")
    return " and ".join(reply["host"] for reply in replies), [reply["answer"] for reply in replies]


def _answer(rank: int, question: str, folder: str, address: str = "", port: str = "0") -> Any:
    if question == "answer":
        Path(folder, name := f"answer{rank}").write_text(Path(folder, "question").read_text())
        return name
    if question == "lock":
        return is_locked(Path(folder, "held"))
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        _require_interface(variable)
    try:
        socket.create_connection((address, int(port)), _SECONDS_TO_CONNECT).close()
    except OSError as error:
        raise OSError(f"{address}, port {port}, cannot be reached ({error})") from None
    return interface_towards(address)


def _require_interface(variable: str) -> None:
    """NCCL takes the starts of names, and after a ^ those to avoid."""
    asked, names = os.environ.get(variable, ""), [name for _, name in socket.if_nameindex()]
    starts = tuple(asked.removeprefix("=").split(","))
    if not asked.startswith("^") and not any(name.startswith(starts) for name in names):
        raise OSError(f"{variable} is {asked}, but the interfaces are {', '.join(names)}")


def _main(rank_variable: str, *arguments: str) -> None:
    reply: dict[str, Any] = {"rank": int(os.environ[rank_variable]), "host": platform.node()}
    try:
        reply["answer"] = _answer(reply["rank"], *arguments)
    except OSError as error:
        reply["error"] = str(error)
    sys.stdout.write(json.dumps(reply) + "\n")


if __name__ == "__main__":
    _main(*sys.argv[1:])
