"""An upper estimate of the memory that one process needs on its GPU."""

from dataclasses import dataclass, replace

from train.config import LaunchConfig, TrainingConfig
from train.cost import ModelSize

#: Bytes that a token keeps for the backward pass, for each parameter over the hidden size.
_ACTIVATION_BYTES = {"float32": 8, "tf32": 8, "bf16": 6}
_NUMBER_BYTES = {"float32": 4, "tf32": 4, "bf16": 2}
#: Eager attention keeps its softmax in float32, and in bf16 a cast of it too.
_SCORE_BYTES = {"float32": 4, "tf32": 4, "bf16": 6}
#: The gradients of a score, in the one layer that is at work.
_WORKING_SCORE_BYTES = 8
#: A logit, its capped value, its log-probability and their gradients.
_LOGIT_BYTES = 16
#: Bytes a parameter that each process has whole, and that the processes divide. Under DDP (0) they
#: are weights, gradients and their buckets, optimiser state, and a copy in bf16. ZeRO keeps second
#: copies of its own part of the weights and gradients.
_STATE_BYTES = {0: (22, 0), 1: (10, 20), 2: (6, 20), 3: (2, 24)}
#: The most weights that ZeRO 3 has gathered at a time: its stage3_max_live_parameters.
_GATHERED_WEIGHTS = 10**9


@dataclass(frozen=True)
class Unfused:
    """What a model's kernels hold in memory, where others would not."""

    #: The heads whose attention scores are held: all of them under eager attention.
    heads: int = 0
    #: Further copies of each score, which capping and dropout keep.
    score_copies: int = 0
    vocabulary: int = 0
    #: The tokens whose logits are held at a time; None for all of the micro-batch.
    chunk_rows: int | None = None


def activation_bytes(size: ModelSize, precision: str, recomputed: bool) -> float:
    """For one token, without what grows with the length of its row."""
    all_layers = _ACTIVATION_BYTES[precision] * size.multiplied / size.hidden_size
    if not recomputed:
        return all_layers
    # Each layer's input, and one layer's activations with their gradients.
    return 4 * size.hidden_size * size.layers + 2 * all_layers / size.layers


def row_bytes(
    size: ModelSize, unfused: Unfused, training: TrainingConfig, launcher: LaunchConfig
) -> float:
    """For each row of a micro-batch."""
    precision, length = training.precision, training.sequence_length
    recomputed = launcher.activation_checkpointing
    headless = replace(size, multiplied=size.multiplied - unfused.vocabulary * size.hidden_size)
    a_token = activation_bytes(headless, precision, recomputed)
    if unfused.chunk_rows is None:
        a_token += _LOGIT_BYTES * unfused.vocabulary
    a_score = _SCORE_BYTES[precision] + unfused.score_copies * _NUMBER_BYTES[precision]
    # SDPA keeps no scores, but a mask, such as that of packed rows or of a sliding window.
    kept = a_score * unfused.heads or _NUMBER_BYTES[precision]
    a_pair = kept * (1 if recomputed else size.layers) + _WORKING_SCORE_BYTES * unfused.heads
    return a_token * length + a_pair * length**2


def fixed_bytes(size: ModelSize, unfused: Unfused, launcher: LaunchConfig) -> float:
    """Whatever the micro-batch."""
    whole, divided = _STATE_BYTES[launcher.zero_stage if launcher.engine == "deepspeed" else 0]
    gathered = min(size.parameters, _GATHERED_WEIGHTS) if launcher.shards_weights else 0
    state = (whole + divided / launcher.world_size) * size.parameters + 4 * gathered
    # The head's own gradient passes through several copies.
    a_word = _LOGIT_BYTES * (unfused.chunk_rows or 0) + 12 * size.hidden_size
    return state + a_word * unfused.vocabulary
