"""A model for scoring, which is built once and takes one checkpoint after another."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file

from diagnostics.benchmarks.engine.pieces import Pieces
from diagnostics.weights.checkpoint import open_checkpoint, refuse_quantised
from diagnostics.weights.tensors import FLOAT_TYPES, Checkpoint
from shadows_core.errors import InputError
from shadows_core.models.attention import choose_attention_kernels
from shadows_core.models.causality import require_causal, require_causal_config
from shadows_core.models.gpus import best_device, why_no_cuda
from shadows_core.models.onednn import onednn_linear, prefers_onednn
from shadows_core.models.tokenizers import without_sampling
from shadows_core.process import keep_freed_memory

if TYPE_CHECKING:
    from diagnostics.benchmarks.config import Precision

#: Families whose layers see other tokens only through the mask and the positions that they are
#: given. The tests hold each against its own plain forward pass. Any other takes the plain route.
MASKABLE = frozenset(
    {
        *("gemma", "gpt2", "gpt_neox", "granite", "llama", "mistral", "mixtral"),
        *("olmo", "olmo2", "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3"),
    }
)
_CONTEXT_KEYS = ("n_positions", "max_position_embeddings", "n_ctx")
_USUAL_CONTEXT = 2048
_IN_A_LAYER = re.compile(r"(.+?)\.\d+\..*(\.weight|proj\.bias)$")
_NO_LIMIT = 10**9  # tokenizers mark "no limit" with a huge number


@dataclass(frozen=True, eq=False)
class Model:
    module: Any
    #: The most sequences in one forward pass; None leaves it to their length and the device.
    batch_size: int | None = None
    #: Answers already computed, for benchmarks that ask the same thing.
    memo: dict[Any, Any] = field(default_factory=dict)
    pieces: Pieces = field(default_factory=Pieces)

    @property
    def device(self) -> torch.device:
        return torch.device(self.module.device)

    @property
    def maskable(self) -> bool:
        """Whether it is safe to pack, pad and share prefixes by a mask of our own."""
        config = self.module.config
        rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
        return (
            config.model_type in MASKABLE
            and not getattr(config, "sliding_window", None)
            # These scale every position by the longest in the batch.
            and rope not in ("dynamic", "longrope")
        )


class ResidentModel:
    """Builds the model anew only where a checkpoint differs from the last in more than its values.

    It holds weights only within `holding`, so between checkpoints it takes no memory to speak of.
    """

    def __init__(self, device: str | None = None, batch_size: int | None = None) -> None:
        self._device, self._batch_size = device, batch_size
        #: By precision: the architecture, and its module.
        self._built: dict[str, tuple[object, Any]] = {}

    @contextmanager
    def holding(
        self,
        source: Path | Checkpoint,
        precision: "Precision",
        weights: Mapping[str, torch.Tensor] | None = None,
    ) -> Iterator[Model]:
        """What `load_model` gives. `weights`, a whole state dict, take the checkpoint's place."""
        checkpoint = source if isinstance(source, Checkpoint) else open_checkpoint(source)
        architecture = _architecture(checkpoint)
        built, module = self._built.pop(precision, (None, None))
        if built != architecture or (weights is None and not _loads_as_stored(module, checkpoint)):
            module = load_model(checkpoint, precision, self._device).module
        elif weights is None:
            files = map(load_file, checkpoint.files)
            weights = {name: tensor for file in files for name, tensor in file.items()}
        try:
            if weights is not None:
                _take(module, weights)
                weights = None
            yield Model(module, self._batch_size)
        finally:
            for parameter in module.parameters():
                parameter.data = parameter.new_empty(0)
        self._built[precision] = architecture, module


def _architecture(checkpoint: Checkpoint) -> object:
    generation = checkpoint.folder_with("config.json") / "generation_config.json"
    tensors = {name: (tensor.shape, tensor.dtype) for name, tensor in checkpoint.tensors.items()}
    settings = generation.read_bytes() if generation.is_file() else None
    return checkpoint.config, settings, tensors, _is_plain(checkpoint)


def _loads_as_stored(module: Any, checkpoint: Checkpoint) -> bool:
    """Whether transformers would rename and convert nothing, and the module keeps no state."""
    parameters = {name for name, _ in module.named_parameters()}
    is_known = Model(module).maskable and _is_plain(checkpoint)
    return is_known and parameters == checkpoint.tensors.keys()


def _take(module: Any, weights: Mapping[str, torch.Tensor]) -> None:
    """Tied weights are one parameter, and so stay tied. Nothing is written into `weights`."""
    stored = module.state_dict().keys()
    for name, own in (*module.named_parameters(), *module.named_buffers()):
        if name in stored:
            own.data = weights[name].detach().to(own.device, own.dtype)


def load_tokenizer(folder: Path) -> Any:
    if not any(folder.glob("tokenizer*")) and not any(folder.glob("vocab.*")):
        # transformers would build an empty one, and every text would become unknown tokens.
        raise InputError(f"{folder} has no tokenizer. Save the model's tokenizer into it.")
    return without_sampling(_load(transformers.AutoTokenizer, folder))


def context_length(folder: Path, tokenizer: Any) -> int:
    """How many tokens the model sees at once, found where the harness looks for it."""
    config = _load(transformers.AutoConfig, folder).get_text_config()
    stated = (getattr(config, key, None) for key in _CONTEXT_KEYS)
    fallback = tokenizer.model_max_length if tokenizer.model_max_length < _NO_LIMIT else None
    return int(next(filter(None, (*stated, fallback, _USUAL_CONTEXT))))


def load_model(
    source: Path | Checkpoint,
    precision: "Precision",
    device: str | None = None,
    batch_size: int | None = None,
) -> Model:
    """On a GPU when there is one. It runs no code from the folder, and no unsafe pickle."""
    checkpoint = source if isinstance(source, Checkpoint) else open_checkpoint(source)
    folder = checkpoint.origin
    module, loaded = _load_weights(checkpoint, getattr(torch, precision))
    if missing := sorted(loaded["missing_keys"]):
        raise InputError(
            f"{folder} lacks {len(missing)} weights of a causal language model, such as "
            f"{missing[0]}, and they would be scored at random values. Give a complete checkpoint."
        )
    if unused := _unused_in_layers(module, loaded["unexpected_keys"]):
        raise InputError(
            f"{folder} has {len(unused)} weights in its layers that its config.json has no place "
            f"for, such as {unused[0]}, so another model would be scored. Mend config.json."
        )
    device = device or best_device()
    if device.startswith("cuda"):
        if cause := why_no_cuda():
            raise InputError(f'Cannot put {folder} on the device "{device}": {cause}')
        choose_attention_kernels()
    try:
        module.to(device).eval()
    except (RuntimeError, AssertionError) as error:
        raise InputError(f'Cannot put {folder} on the device "{device}": {error}') from None
    require_causal(module, folder)
    if module.device.type == "cpu":
        keep_freed_memory()
        if precision == "float32" and prefers_onednn():
            _multiply_with_onednn(module)
    return Model(module, batch_size)


def _load_weights(checkpoint: Checkpoint, dtype: torch.dtype) -> tuple[Any, Any]:
    """The tensors that `inspect` reads, and no others, whatever else the folder holds."""
    folder = checkpoint.folder_with("config.json")
    config = _load(transformers.AutoConfig, folder)
    require_causal_config(config, checkpoint.origin)
    sees = hasattr(config, "vision_config")
    auto = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    options = {"dtype": dtype, "output_loading_info": True}
    if _is_plain(checkpoint) or type(config) not in auto._model_mapping:
        module, loaded = _load(auto, folder, use_safetensors=True, **options)
        return module, loaded
    refuse_quantised(checkpoint)
    if checkpoint.config.get("tie_word_embeddings") is False:
        config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
    state = {
        name: torch.from_numpy(tensor.read(None)).to(dtype)
        for name, tensor in checkpoint.tensors.items()
        if tensor.dtype in FLOAT_TYPES
    }
    family = auto._model_mapping[type(config)]
    if (folder / "generation_config.json").is_file():
        options["generation_config"] = _load(transformers.GenerationConfig, folder)
    module, loaded = _load(family, folder, config=config, state_dict=state, **options)
    module.name_or_path = module.config.name_or_path = str(folder)
    return module, loaded


def _is_plain(checkpoint: Checkpoint) -> bool:
    """transformers would apply an adapter by itself, and knows no wrapper's names."""
    folder = checkpoint.folder_with("config.json")
    return (
        all(file.parent == folder and file.match("model*.safetensors") for file in checkpoint.files)
        and all(name == tensor.name for name, tensor in checkpoint.tensors.items())
        and not (folder / "adapter_config.json").exists()
    )


def _unused_in_layers(module: Any, unexpected: Iterable[str]) -> list[str]:
    """A value head or a dropped encoder does not change the predictions; a lost layer does."""
    if getattr(module.config, "num_nextn_predict_layers", 0):  # they are stored as further layers
        return []
    stacks = {found[1] for name in module.state_dict() if (found := _IN_A_LAYER.match(name))}
    return sorted(
        name for name in unexpected if (found := _IN_A_LAYER.match(name)) and found[1] in stacks
    )


def _load(auto_class: Any, folder: Path, **options: Any) -> Any:
    transformers.logging.disable_progress_bar()
    try:
        source = None if "state_dict" in options else folder
        return auto_class.from_pretrained(source, trust_remote_code=False, **options)
    except (OSError, ValueError, KeyError, RuntimeError, ImportError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"{folder} does not load as a causal language model: {cause} It needs config.json, "
            "whole safetensors weights and a tokenizer, of a family that transformers includes."
        ) from None


def _multiply_with_onednn(module: torch.nn.Module) -> None:
    for layer in module.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = partial(onednn_linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]
