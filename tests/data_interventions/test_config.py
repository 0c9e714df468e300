import pytest

from data_interventions.config import PoolConfig, SourceConfig
from data_interventions.instructions.config import InstructionsConfig
from shadows_core.errors import InputError
from shadows_core.schema import parse

MIX = {"mix": {"web": {"paths": ["web"]}}}
FILES = {"train": ["a.jsonl"]}


@pytest.mark.parametrize(
    ("kind", "base", "key", "value"),
    [
        *((SourceConfig, {"kind": k}, "split", "test") for k in ("files", "sotu", "tokens")),
        *((SourceConfig, {"kind": k}, "revision", "v1") for k in ("files", "sotu", "tokens")),
        *((SourceConfig, {"kind": k}, "encoding", "cp1250") for k in ("hub", "sotu", "tokens")),
        (SourceConfig, {"kind": "sotu"}, "paths", ["a.jsonl"]),
        (SourceConfig, {"kind": "files"}, "name", "us/text"),
        (SourceConfig, {"kind": "files"}, "encoding", "base64"),
        (SourceConfig, {"kind": "hub"}, "domain_field", "_folder"),
        (SourceConfig, MIX, "group_field", "id"),
        (SourceConfig, MIX, "text_field", "body"),
        (SourceConfig, MIX, "max_records", 9),
        (PoolConfig, {}, "heldout_by", "source"),
        (PoolConfig, {}, "tokenizer", {"revision": "v1"}),
        (InstructionsConfig, {"generator": "words"}, "max_records", 9),
        (InstructionsConfig, {"generator": "words"}, "test_fraction", 0.2),
        (InstructionsConfig, FILES, "dominant_share", 0.2),
        (InstructionsConfig, FILES, "hub", {"test_split": "test"}),
        (InstructionsConfig, FILES | {"test": ["b.jsonl"]}, "test_fraction", 0.2),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(kind, base, key, value):
    parse(kind, base)
    with pytest.raises(InputError, match=key):
        parse(kind, base | {key: value})
