"""The speed and memory of the weight diagnostics, beside WeightWatcher in the same run.

    python perf/weights.py smol      SmolLM2-135M, from the Hub
    python perf/weights.py 4b        layers with the matrix shapes of Qwen3-4B
    python perf/weights.py memory    the command's peak memory, with ten times the layers

Both sides get the threads of OMP_NUM_THREADS. Imports are left out of both, except in the line
for the whole command. WeightWatcher is handed matrices in memory; our time includes reading them.
"""

import argparse
import logging
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from threadpoolctl import threadpool_info

from diagnostics.weights import inspect_models
from diagnostics.weights.checkpoint import open_checkpoint
from diagnostics.weights.model import find_matrices
from shadows_core.hub import model_folder


def write_model(folder: Path, layers: int, width: int, heads: int, groups: int, mlp: int) -> Path:
    """Seeded bfloat16 weights whose rows differ in scale, which gives their spectra a tail."""
    shapes = {
        "self_attn.q_proj": (128 * heads, width),
        "self_attn.k_proj": (128 * groups, width),
        "self_attn.v_proj": (128 * groups, width),
        "self_attn.o_proj": (width, 128 * heads),
        "mlp.gate_proj": (mlp, width),
        "mlp.up_proj": (mlp, width),
        "mlp.down_proj": (width, mlp),
    }
    torch.manual_seed(0)
    tensors = {
        f"model.layers.{layer}.{name}.weight": (
            0.02 * torch.randn(shape) * torch.exp(0.4 * torch.randn(shape[0], 1))
        ).bfloat16()
        for layer in range(layers)
        for name, shape in shapes.items()
    }
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    return folder


def processor_time() -> float:
    """Of this process and its finished children."""
    return sum(os.times()[:4])


def fastest(
    repeats: int, clock: Callable[[], float], *works: Callable[[], Any]
) -> list[tuple[float, Any]]:
    """Each one's best time and its result. They take turns, so that a busy spell hits them all."""
    best: list[tuple[float, Any]] = [(math.inf, None)] * len(works)
    for _ in range(repeats):
        for index, work in enumerate(works):
            start = clock()
            result = work()
            best[index] = min(best[index][0], clock() - start), result
    return best


def command(model: Path, scratch: Path) -> list[str]:
    out = str(scratch / "out")
    return [sys.executable, "-m", "pipeline", "inspect", str(model), "--no-cache", "--out", out]


def limit(shapes: list[tuple[int, int]]) -> float:
    """The Gram products and the reductions to tridiagonal form, at the rate of a plain product."""
    square = np.random.default_rng(0).standard_normal((2000, 2000))
    other = square.copy()
    ((seconds, _),) = fastest(3, time.perf_counter, lambda: square @ other)
    flops = sum(min(shape) ** 2 * (max(shape) + 4 / 3 * min(shape)) for shape in shapes)
    return flops * seconds / (2 * len(square) ** 3)


def weightwatcher_on(model: Path) -> Callable[[], Any]:
    """Its analysis of the model's matrices, which are already in memory."""
    import weightwatcher

    logging.disable(logging.WARNING)
    peer = torch.nn.Sequential()
    for matrix in find_matrices(open_checkpoint(model)).matrices.values():
        layer = torch.nn.Linear(*matrix.shape[::-1], bias=False, device="meta")
        layer.weight = torch.nn.Parameter(torch.from_numpy(matrix.read()))
        peer.append(layer)
    return lambda: weightwatcher.WeightWatcher(peer).analyze()


def race(model: Path, scratch: Path, options: argparse.Namespace) -> None:
    shapes = [matrix.shape for matrix in find_matrices(open_checkpoint(model)).matrices.values()]
    (ours, result), (theirs, expected), (whole, _) = fastest(
        options.repeats,
        processor_time if options.cpu_time else time.perf_counter,
        lambda: inspect_models(model, progress=False).spectra,
        weightwatcher_on(model),
        lambda: subprocess.run(command(model, scratch), capture_output=True, check=True),
    )
    print(f"{len(shapes)} matrices")
    print(f"WeightWatcher    {theirs:6.1f} s")
    print(f"inspect_models   {ours:6.1f} s   {theirs / ours:.1f} times as fast")
    print(f"shadows inspect  {whole:6.1f} s   {theirs / whole:.1f} times, with start-up and page")
    print(f"The limit        {limit(shapes):6.1f} s")
    print(f"Largest difference in α: {np.abs(result['alpha'] - expected['alpha']).max():.1e}")
    print(f"Equal tail sizes: {(result['tail_size'] == expected['num_pl_spikes']).sum()}")


def memory(layers: int, scratch: Path) -> None:
    # A child starts with its parent's peak, so a fresh, small process starts and measures each.
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], capture_output=True, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    library = "import sys, diagnostics.weights as w; w.inspect_models(sys.argv[1])"
    peaks: dict[str, list[float]] = {"inspect_models": [], "shadows inspect": []}
    for count in (layers, 10 * layers):
        model = write_model(scratch / f"model{count}", count, 1024, 16, 8, 3072)
        commands = ([sys.executable, "-c", library, str(model)], command(model, scratch))
        for sizes, arguments in zip(peaks.values(), commands, strict=True):
            sizes.append(
                int(subprocess.check_output([sys.executable, "-c", measure, *arguments])) / 1024
            )
    for name, (few, many) in peaks.items():
        print(f"{name:16} {few:.0f} MB, then {many:.0f} MB: {many / few:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["smol", "4b", "memory"])
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    kernels = {pool.get("architecture") for pool in threadpool_info()} - {None}
    print("Threads:", os.environ.get("OMP_NUM_THREADS", "all"), "OpenBLAS kernel:", *kernels)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if options.what == "smol":
            race(model_folder("HuggingFaceTB/SmolLM2-135M"), scratch, options)
        elif options.what == "4b":
            race(
                write_model(scratch / "model", options.layers, 2560, 32, 8, 9728),
                scratch,
                options,
            )
        else:
            memory(options.layers, scratch)


if __name__ == "__main__":
    main()
