"""Writing the store of examples, a chunk at a time."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from data_interventions.instructions.encoding import Encoder
from data_interventions.instructions.example import Example, digest
from data_interventions.instructions.prompts import Prompts, near_groups
from data_interventions.instructions.store import EXAMPLES, INDEX, TOKEN
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.formats import Format

PROMPTS = Format("benchmark-shadows-prompts", 1)
_SHOWN_CHARACTERS = 200


def write_examples(
    chunks: Iterable[Sequence[Example]],
    encoder: Encoder,
    near: float | None,
    image_shape: tuple[int, int] | None,
    folder: Path,
) -> int:
    """Return how many there were. `image_shape` is an image's side, and its number of tokens."""
    prompts, rows, start = Prompts(), [], 0
    images: dict[bytes, int] = {}
    with (folder / "tokens.bin").open("wb") as file, (folder / "images.bin").open("wb") as pixels:
        for chunk in chunks:
            encoded = encoder(chunk)
            for example, (ids, _) in zip(chunk, encoded, strict=True):
                image = -1
                if example.image:
                    if (key := digest(example.image)) not in images:
                        images[key] = len(images)
                        pixels.write(example.image)
                    image = images[key]
                rows.append((start, len(ids), prompts.number(example.prompt), image))
                start += len(ids)
            tokens = np.empty(sum(len(ids) for ids, _ in encoded), TOKEN)
            tokens["id"] = list(chain.from_iterable(ids for ids, _ in encoded))
            tokens["counts"] = list(chain.from_iterable(counts for _, counts in encoded))
            file.write(tokens.tobytes())

    index = np.array(rows, INDEX)
    if near:
        heads = near_groups(prompts.texts, np.bincount(index["prompt"]), near)
        index["prompt"] = heads[index["prompt"]]
    np.save(folder / "index.npy", index)
    shown = [text[:_SHOWN_CHARACTERS] for text in prompts.texts]
    PROMPTS.write(folder / "prompts.json", {"prompts": shown})
    files = {p.name: file_fingerprint(p) for p in folder.rglob("*") if p.is_file()}
    size, tokens_an_image = image_shape or (None, 0)
    manifest = {"content": fingerprint(files), "end_token": encoder.end, "image_size": size}
    manifest |= {"image_token": encoder.image_token, "tokens_an_image": tokens_an_image}
    EXAMPLES.write(folder / "examples.json", manifest)
    return len(index)
