"""Mixing in another source, at a stated share of the tokens."""

from dataclasses import dataclass

from data_interventions.attributes.files import source_fingerprint
from data_interventions.config import Source
from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.mixing import check_mixing, mix_in, own_tokens
from data_interventions.execution import ExecutionContext
from data_interventions.pool.build import read_side_source, side_pool
from data_interventions.sources.files import Files
from shadows_core.errors import InputError
from shadows_core.schema import added_later


@dataclass(frozen=True)
class Mix:
    source: Source
    share: float
    #: How often its text may be seen; null for no limit.
    max_passes: int | None = 1
    #: What the tables call it.
    name: str = "mixed"
    #: With `target.tokens`: the source's real tokens, if its files are only a sample.
    size: float | None = added_later(None)

    def __post_init__(self) -> None:
        check_mixing(self.share, self.max_passes)
        self.source.check_for_operation()
        if self.size is not None and self.size < 1:
            raise InputError(f"size is {self.size:g}, but should be 1 token or more.")

    def inputs(self, files: Files, key: str) -> str:
        return source_fingerprint(self.source, files, f"{key}.source")

    def fetch(self, execution: ExecutionContext, key: str, document_bytes: int) -> None:
        if self.source.reader == "hub":
            read_side_source(self.source, f"{key}.source", execution, document_bytes)

    def needs(self, tokens: int) -> int:
        return own_tokens(tokens, self.share)

    def apply(self, draw: Draw, context: Context) -> Draw:
        main, execution = context.registry.main, context.registry.execution
        size, heldout = main.manifest["document_bytes"], context.setting.heldout_groups()
        key = f"{context.key}.source"
        pool = side_pool(self.source, key, self.name, main, execution, size, heldout)
        stated = {self.name: self.size} if self.size else {}
        sizes = stated if context.setting.target else None
        return mix_in(draw, context, pool, self.share, self.max_passes, sizes=sizes)
