import json

import numpy as np
import pytest
from safetensors.numpy import save_file

_SHAPES = {
    "self_attn.q_proj": (32, 32),
    "self_attn.k_proj": (16, 32),
    "self_attn.v_proj": (16, 32),
    "self_attn.o_proj": (32, 32),
    "mlp.gate_proj": (64, 32),
    "mlp.up_proj": (64, 32),
    "mlp.down_proj": (32, 64),
}


@pytest.fixture
def llama():
    """Heavy-tailed weights under Llama's names: four heads of 8 in two groups."""

    def make(layers=3, seed=0, scale=1):
        generator = np.random.default_rng(seed)
        shapes = {
            f"model.layers.{layer}.{name}.weight": (rows * scale, columns * scale)
            for layer in range(layers)
            for name, (rows, columns) in _SHAPES.items()
        }
        shapes |= {"model.embed_tokens.weight": (50, 32), "model.norm.weight": (32,)}
        return {n: 0.05 * generator.standard_t(4, s).astype(np.float32) for n, s in shapes.items()}

    return make


@pytest.fixture
def save(tmp_path):
    """Write tensors as a model's folder, and return its path as text."""

    def write(name, tensors, shards=1, config=None):
        folder = tmp_path / name
        folder.mkdir(parents=True, exist_ok=True)
        config = {"num_attention_heads": 4} if config is None else config
        (folder / "config.json").write_text(json.dumps(config))
        files = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
        files = files if shards > 1 else ["model.safetensors"]
        shard_of = {key: files[at % shards] for at, key in enumerate(tensors)}
        for file in files:
            own = {k: np.ascontiguousarray(t) for k, t in tensors.items() if shard_of[k] == file}
            save_file(own, folder / file)
        if shards > 1:
            index = json.dumps({"weight_map": shard_of})
            (folder / "model.safetensors.index.json").write_text(index)
        return str(folder)

    return write
