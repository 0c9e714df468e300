"""A child of the supervisor: `node` runs the ranks of one node, and `rank` is one of them."""

import json
import os
import signal
import sys
import threading
import time
import traceback
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from shadows_core.errors import InputError
from shadows_core.process import collect_rarely
from train.engines import network
from train.engines.supervisor import Assignment, run_node, stop_on_sigterm
from train.errors import STOPPED, Stopped
from train.out_of_memory import shortage_noted

if TYPE_CHECKING:
    from train.engines.ranks import Ranks


def main(role: str, files: list[int]) -> None:
    collect_rarely()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for all
    with stop_on_sigterm() as stop:
        # Not sys.stdin, whose lock the watching thread would still hold when Python exits.
        lifeline = os.fdopen(os.dup(0), "rb")
        first_line = lifeline.readline()

        def watch() -> None:
            for _ in lifeline:
                stop.set()
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()
        if role == "node":
            _node(first_line, stop)
        else:
            _rank(first_line, stop, *files)


def _node(line: bytes, stop: threading.Event) -> None:
    try:
        run_node(Assignment.decode(line), stop)
    except Stopped:
        pass  # any other status would have the cluster kill the nodes that are still ending
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def _rank(line: bytes, stop: threading.Event, report: int, listener: int | None = None) -> None:
    try:
        assignment = Assignment.decode(line)
        ranks = _join(assignment, listener)

        from train.run import run

        with shortage_noted(assignment.plan, assignment.launcher):
            run(assignment.plan, assignment.launcher, ranks, stop)
    except Stopped:
        _exit(STOPPED)
    except Exception as error:
        is_user_error = isinstance(error, InputError)
        message = str(error) if is_user_error else traceback.format_exc()
        failure = {"time": time.time(), "message": message, "is_user_error": is_user_error}
        try:
            os.write(report, json.dumps(failure).encode())
        except OSError:  # a full disk
            print(message, file=sys.stderr)
        _exit(1)
    _exit(0)


def _exit(status: int) -> NoReturn:
    """At once: shutting a process group down can wait forever for a peer that has gone."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _join(assignment: Assignment, listener: int | None) -> "Ranks":
    import torch.distributed as dist

    from train.engines.hardware import choose_device
    from train.engines.ranks import Ranks

    launcher, rank = assignment.launcher, int(os.environ["RANK"])
    device = choose_device(launcher, int(os.environ["LOCAL_RANK"]))
    os.environ["DS_ACCELERATOR"] = device.type
    os.environ["ACCELERATE_TORCH_DEVICE"] = str(device)
    timeout = timedelta(minutes=launcher.timeout_minutes)
    store = dist.TCPStore(  # type: ignore[attr-defined]
        assignment.main_address,
        int(os.environ["MASTER_PORT"]),
        launcher.world_size,
        is_master=rank == 0,
        timeout=timeout,
        master_listen_fd=listener,
    )
    if store.add(f"rank {rank}", 1) > 1:
        raise InputError(
            f"Two nodes have the same {assignment.node_rank_variable}. Give each its own."
        )
    if "GLOO_SOCKET_IFNAME" not in os.environ:
        os.environ["GLOO_SOCKET_IFNAME"] = _interface(assignment, store, rank)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=launcher.world_size, timeout=timeout
    )
    host_group = dist.new_group(backend="gloo", timeout=timeout)
    ranks = Ranks(device, dist.get_rank(), dist.get_world_size(), host_group)
    if set(ranks.gather(launcher.world_size)) != {ranks.size}:
        raise InputError("The nodes disagree on launcher.processes or launcher.nodes. Align them.")
    return ranks


def _interface(assignment: Assignment, store: Any, rank: int) -> str:
    """Gloo would take the address that the node's own name resolves to, which is often loopback.

    On the first node so may the main address, so that node goes by its route to the last.
    """
    if rank == assignment.launcher.world_size - 1:
        store.set("last node", network.address_towards(assignment.main_address))
    if rank < assignment.launcher.processes:
        return network.interface_towards(store.get("last node").decode())
    return network.interface_towards(assignment.main_address)


if __name__ == "__main__":
    main(sys.argv[1], [int(file) for file in sys.argv[2:]])
