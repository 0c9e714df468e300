"""A model that a run starts from must read the tokens that the study gives it."""

import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_interventions.config import TOKENIZER_FILES
from data_interventions.sources.files import Files
from pipeline.config.runs.table import Branch, Condition, Released
from pipeline.stages import specs
from pipeline.stages.train.starts import TrunkRun
from shadows_core.errors import InputError
from shadows_core.hub import model_folder

if TYPE_CHECKING:
    from pipeline.config.study import Study

#: A tokenizer's Hub name or folder, and its revision. With no name, it is trained on the pool.
_Named = tuple[str | None, str | None]


def check_tokenizer(study: "Study", condition: Condition) -> None:
    start, key = condition.start, f"{condition.key}.start"
    pool = ours = (study.pool.tokenizer.name, study.pool.tokenizer.revision)
    if condition.reads == "examples" and study.tuning.pretrained:
        ours = (study.tuning.pretrained, study.tuning.revision)
    theirs: _Named = pool
    if isinstance(start, Released):
        theirs = (start.name, start.revision)
    elif isinstance(start, Branch) and start.study:
        trunk = TrunkRun.of(start, condition.seeds[0], study.root)
        if not ours[0] and _has_the_same_pool(study, trunk):
            return
        theirs = (str(trunk.folder / f"step{trunk.record()['checkpoints'][0]}"), None)
    if theirs != ours and (
        None in (ours[0], theirs[0]) or _named(study.root, ours) != _named(study.root, theirs)
    ):
        if ours != pool:
            raise InputError(
                f"{key} has another tokenizer than {ours[0]}, whose tokens all fine-tuning runs "
                "read. Set tuning.pretrained=null, or remove the start."
            )
        raise other_tokenizer(key, theirs[0])


def other_tokenizer(what: str, model: str | Path | None) -> InputError:
    return InputError(
        f"{what} has another tokenizer than this study's pool, so its model could not read the "
        f"pool's tokens. Set pool.tokenizer.name={model}."
    )


def vocabulary(folder: Path) -> Any:
    """What two tokenizers must agree in for the model of one to read the tokens of the other."""
    from tokenizers import Tokenizer

    if not (folder / "tokenizer.json").is_file():
        raise InputError(f"{folder} has no tokenizer.json. Save the model's tokenizer there.")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return tokenizer.get_vocab(), json.loads(tokenizer.to_str())["model"].get("merges")


@cache
def _named(root: Path, tokenizer: _Named) -> Any:
    name, revision = tokenizer
    return vocabulary(model_folder(Files(root).model(str(name)), revision, TOKENIZER_FILES))


def _has_the_same_pool(study: "Study", trunk: TrunkRun) -> bool:
    theirs = specs.SPEC.read_if_valid(trunk.layout.spec("pool"), "settings") or {}
    return bool(theirs.get("settings") == specs.expected(study, "pool").settings)
