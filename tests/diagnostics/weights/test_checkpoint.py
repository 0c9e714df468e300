import json
import pickle
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from diagnostics.weights import inspect_models
from diagnostics.weights.checkpoint import open_checkpoint
from shadows_core.errors import InputError

SHARD = "model-00002-of-00003.safetensors"
INDEX = "model.safetensors.index.json"
WRITERS = {
    "model.safetensors": safetensors.torch.save_file,
    "pytorch_model.bin": torch.save,
    "old.pt": lambda s, path: torch.save({"model": s}, path, _use_new_zipfile_serialization=False),
}


def measures(model):
    return inspect_models(model).spectra.drop(columns=["model", "tensor"])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("file", WRITERS)
def test_every_format_and_type_is_read_exactly(file, dtype, tmp_path):
    stored = torch.randn(3, 5, 7, generator=torch.manual_seed(0), dtype=torch.float64).to(dtype)
    WRITERS[file]({"a": stored, "count": torch.arange(3)}, tmp_path / file)
    tensor = open_checkpoint(tmp_path / file if file == "old.pt" else tmp_path).tensors["a"]
    assert np.array_equal(tensor.read(None), stored.double().numpy())
    for index in (2, slice(1, 3)):
        assert np.array_equal(tensor.read(index), stored[index].double().numpy())


@pytest.mark.parametrize("prefix", ["", "_orig_mod.module.model.", "0.auto_model.", "llm."])
def test_sharding_key_order_and_prefix_change_nothing(prefix, llama, save):
    weights = llama(layers=11)
    other = {prefix + name.removeprefix("model."): weights[name] for name in reversed(weights)}
    pd.testing.assert_frame_equal(
        measures(save("other", other, shards=3)), measures(save("plain", weights)), check_exact=True
    )


@pytest.mark.parametrize(
    "wrapper", ["_orig_mod", "_checkpoint_wrapped_module._fsdp_wrapped_module"]
)
def test_a_wrapper_inside_the_names_changes_nothing(wrapper, llama, save):
    weights = llama()
    wrapped = {re.sub(r"(\.\d\.)", rf"\1{wrapper}.", name): w for name, w in weights.items()}
    pd.testing.assert_frame_equal(measures(save("a", wrapped)), measures(save("b", weights)))


def test_weights_that_were_not_gathered_are_refused(llama, save):
    weights = llama() | {"model.layers.1.mlp.up_proj.weight": np.zeros(0, np.float32)}
    with pytest.raises(InputError, match=r"up_proj\.weight is empty.*ZeRO-3"):
        inspect_models(save("model", weights))


def test_a_runs_folder_stands_for_its_steps_in_order(llama, save, tmp_path):
    for name in ("checkpoint-100", "checkpoint-20", "tmp-checkpoint-120"):
        save(f"run/{name}", llama(layers=1))
    result = inspect_models({"mine": tmp_path / "run"})
    assert list(result.models) == ["mine/checkpoint-20", "mine/checkpoint-100"]
    with pytest.raises(InputError, match="is a whole run"):
        inspect_models(tmp_path / "run/checkpoint-20", against=tmp_path / "run")


def save_distributed(weights, folder):
    """With the first matrix in two shards, and an optimiser's state of the same shapes."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor._shards_wrapper import LocalShardsWrapper

    state = {name: torch.tensor(w).bfloat16() for name, w in weights.items()}
    moments = {name: {"exp_avg": w + 1} for name, w in state.items()}
    first = next(iter(state))
    sharded = state | {
        first: LocalShardsWrapper(list(state[first].split(16, 1)), [(0, 0), (0, 16)])
    }
    dcp.save(
        {"model": sharded, "optimizer": moments, "step": 3}, checkpoint_id=folder, no_dist=True
    )
    return state


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_gives_the_weights_that_were_saved(llama, tmp_path):
    state = save_distributed(llama(layers=1), tmp_path)
    tensors = open_checkpoint(tmp_path).tensors
    assert len(tensors) == len(state)
    for name, tensor in state.items():
        assert np.array_equal(tensors[f"model.{name}"].read(None), tensor.float().numpy())

    cut(next(tmp_path.glob("*.distcp")), 1000)
    with pytest.raises(InputError, match="missing or cut off"):
        open_checkpoint(tmp_path)
    (tmp_path / ".metadata").write_bytes(pickle.dumps(Fraction(1, 2)))
    with pytest.raises(InputError, match=r"fractions\.Fraction, and loading that could run code"):
        open_checkpoint(tmp_path)


def test_a_stray_copy_of_the_weights_beside_the_index_is_ignored(llama, save):
    folder = Path(save("model", llama(), shards=3))
    (folder / "consolidated.safetensors").write_bytes((folder / SHARD).read_bytes())
    assert len(measures(folder)) == 21


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def drop(folder, *names):
    for name in names:
        (folder / name).unlink()


DAMAGE = {
    f"{SHARD} is cut off": lambda f: cut(f / SHARD, -1),
    "is cut off.*invalid header length": lambda f: cut(f / SHARD, 100),
    "is cut off.*header too small": lambda f: cut(f / SHARD, 0),
    f"{SHARD} is missing .1 of the 3 that {INDEX}": lambda f: drop(f, SHARD),
    f"{SHARD} is missing .1 of the 3 that model-00001": lambda f: drop(f, SHARD, INDEX),
    "Git LFS pointer": lambda f: (f / SHARD).write_text(
        "version https://git-lfs.github.com/spec/v1"
    ),
    "not a safetensors file": lambda f: (f / SHARD).write_text("<html>Not found</html>"),
    "damaged.*invalid JSON in header": lambda f: (f / SHARD).write_bytes(
        (7).to_bytes(8, "little") + b'{"a":1}'
    ),
    "GGUF": lambda f: (f / SHARD).write_bytes(b"GGUF" + bytes(20)),
    "config.json is not valid JSON": lambda f: cut(f / "config.json", 5),
    "lists lost in": lambda f: (f / INDEX).write_text(json.dumps({"weight_map": {"lost": SHARD}})),
    "quantization_config": lambda f: (f / "config.json").write_text(
        '{"quantization_config":{"a":4}}'
    ),
    "has no ..safetensors": lambda f: drop(f, *(p.name for p in f.glob("model*"))),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_folder_is_refused_with_its_cause(message, llama, save):
    folder = Path(save("model", llama(), shards=3))
    DAMAGE[message](folder)
    with pytest.raises(InputError, match=message):
        inspect_models(folder)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("qweight", torch.int32), ("weight", torch.uint8), ("weight", torch.float8_e4m3fn)],
)
def test_quantised_weights_are_refused(name, dtype, tmp_path):
    tensors = {f"model.layers.0.mlp.up_proj.{name}": torch.ones(16, 16).to(dtype)}
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=f"is quantised: it has .*{name}"):
        inspect_models(tmp_path)


def test_a_conditions_folder_gets_that_of_its_first_seed(tmp_path):
    for seed in ("seed1", "seed0"):
        (tmp_path / seed / "step20").mkdir(parents=True)
        (tmp_path / seed / "step20" / "model.safetensors").touch()
    with pytest.raises(InputError, match=r"Did you mean .*/seed0\?"):
        open_checkpoint(tmp_path)


def test_a_misspelt_folder_gets_the_nearest_one(llama, save):
    with pytest.raises(InputError, match=r'no folder .*modle.*Did you mean "model"'):
        inspect_models(save("model", llama()).removesuffix("model") + "modle")


def test_a_pickle_with_other_objects_is_not_loaded(tmp_path):
    torch.save({"a.weight": torch.ones(9, 9), "b": Fraction(1, 2)}, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="could run code"):
        inspect_models(tmp_path)
    cut(tmp_path / "pytorch_model.bin", 300)
    with pytest.raises(InputError, match="cut off"):
        inspect_models(tmp_path)


def test_a_module_without_values_is_refused():
    with pytest.raises(InputError, match="meta device"):
        inspect_models(torch.nn.Linear(9, 9, device="meta"))


def test_two_modules_of_one_class_get_two_names():
    result = inspect_models(torch.nn.Linear(9, 9), against=torch.nn.Linear(9, 9))
    assert list(result.differences) == [("Linear", "Linear-2")]
