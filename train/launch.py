"""Starting a run as the launcher says: in this process, or as ranks on one node or several."""

import gc
import importlib.util
import os
import threading
from dataclasses import dataclass
from functools import partial

from shadows_core.errors import InputError
from shadows_core.process import spin_briefly, usable_cores
from train.config import LaunchConfig, TrainingConfig, rows_per_process
from train.engines.supervisor import Assignment, run_node, run_nodes, stop_on_sigterm
from train.errors import Stopped
from train.out_of_memory import shortage_noted, with_retries
from train.plan import RunPlan


@dataclass(frozen=True)
class Placement:
    """Where the nodes of a run meet, and how each learns which it is."""

    #: A command that runs its arguments once on each node, and passes its standard input to all.
    #: Without one, the caller starts `launch` on each node itself.
    prefix: tuple[str, ...] = ()
    main_address: str | None = None
    main_port: int | None = None
    #: Read on each node, never before: a shell that expands it would give every node the same.
    node_rank_variable: str = "SHADOWS_NODE_RANK"


def check_launcher(launcher: LaunchConfig, training: TrainingConfig) -> None:
    """Refuse what cannot start, without importing torch."""
    rows_per_process(training.batch_size, launcher.world_size)
    if training.optimizer == "muon" and launcher.engine == "deepspeed":
        raise InputError(
            "training.optimizer is muon, which needs whole matrices, but ZeRO gives each process "
            "flat pieces of them. Set launcher.engine=ddp, or training.optimizer=adamw."
        )
    needed: dict[str, str] = dict.fromkeys(launcher.trackers, "launcher.trackers")
    if launcher.engine == "deepspeed":
        needed["deepspeed"] = "launcher.engine"
    for package, key in needed.items():
        if importlib.util.find_spec(package) is None:
            raise InputError(
                f"{key} asks for {package}, which is not installed. Run `pip install {package}`."
            )


def launch(
    plan: RunPlan,
    launcher: LaunchConfig | None = None,
    placement: Placement | None = None,
    cores: int | None = None,
) -> None:
    """Train, continuing from the last resume checkpoint if there is one.

    The processes of a node share `cores`. SIGTERM makes the run save and raise Stopped.
    """
    launcher, placement = launcher or LaunchConfig(), placement or Placement()
    check_launcher(launcher, plan.training)
    spin_briefly()
    with stop_on_sigterm() as stop:
        attempt = partial(_attempt, plan, placement, cores, stop)
        # Nodes that were started by hand would not all start again at one time.
        with_retries(plan, launcher, attempt, retry=launcher.nodes == 1 or bool(placement.prefix))


def _attempt(
    plan: RunPlan,
    placement: Placement,
    cores: int | None,
    stop: threading.Event,
    launcher: LaunchConfig,
) -> None:
    if launcher.world_size == 1 and launcher.engine != "deepspeed" and not placement.prefix:
        _run_here(plan, launcher, cores, stop)
        return
    address = placement.main_address or launcher.main_address
    port = placement.main_port or launcher.main_port
    if launcher.nodes == 1:
        address, port = "127.0.0.1", 0
    elif address is None or port is None:
        raise InputError(
            f"launcher.nodes is {launcher.nodes}, but the nodes have no place to meet. Submit "
            "the run to a cluster, or set launcher.main_address and launcher.main_port."
        )
    threads = max(1, (cores or usable_cores()) // launcher.processes)
    assignment = Assignment(plan, launcher, address, port, placement.node_rank_variable, threads)
    if not placement.prefix:
        run_node(assignment, stop)
        return
    (plan.output / "run.json").unlink(missing_ok=True)
    run_nodes(placement.prefix, assignment, stop)
    if not (plan.output / "run.json").exists():
        raise Stopped


def _run_here(
    plan: RunPlan, launcher: LaunchConfig, cores: int | None, stop: threading.Event
) -> None:
    import torch

    from train.engines.hardware import choose_device
    from train.engines.ranks import Ranks
    from train.run import run

    # Left by an outer launcher, these would make Accelerate wait for ranks that never come.
    for name in ("LOCAL_RANK", "WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"):
        os.environ.pop(name, None)
    if cores:
        torch.set_num_threads(cores)
    device = choose_device(launcher)
    if device.type == "cuda":  # an attempt that ran out of memory has left its tensors in cycles
        gc.collect()
        torch.cuda.empty_cache()
    with shortage_noted(plan, launcher):
        run(plan, launcher, Ranks(device), stop)
