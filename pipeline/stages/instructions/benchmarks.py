"""From the test items of instruction data to benchmarks that can be scored."""

import math
from pathlib import Path

from data_interventions.instructions.benchmarks import InstructionBenchmark
from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.encoding import DELIMITER, Encoder
from data_interventions.instructions.example import IMAGE_MARK, Example, digest
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.frozen import Frozen, Item
from diagnostics.benchmarks.questions import FINAL_MARK, Style


def freeze_benchmark(
    benchmark: InstructionBenchmark, config: InstructionsConfig, encoder: Encoder, folder: Path
) -> None:
    """A conversation is tested on its first turn."""
    folder.mkdir(parents=True)
    # An answer much longer than any right one is wrong, so generating it would be wasted.
    longest = max(encoder.length(DELIMITER + example.response) for example in benchmark.items)
    room = min(config.max_new_tokens, longest + longest // 4 + 2)
    settings = BenchmarkConfig(path="instructions", max_new_tokens=room, stop=())
    style: Style = "choice" if all(example.choices for example in benchmark.items) else "generation"
    items = tuple(_item(example, config.template, folder) for example in benchmark.items)
    Frozen(settings, style, items).write(folder)


def _item(example: Example, template: str, folder: Path) -> Item:
    (prompt, response), *_ = example.turns(template)
    options = example.choices or (response,)
    return Item(
        id=example.id,
        prompt=IMAGE_MARK + prompt if example.image else prompt,
        options=options,
        label=options.index(response),
        delimiter=DELIMITER,
        accepted=(response.rpartition(f"\n{FINAL_MARK}")[2].strip(),),
        image=_stored(example.image, folder) if example.image else "",
    )


def _stored(pixels: bytes, folder: Path) -> str:
    from PIL import Image

    name, side = f"{digest(pixels).hex()}.png", math.isqrt(len(pixels) // 3)
    Image.frombytes("RGB", (side, side), pixels).save(folder / name)
    return name
