import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from data_interventions.config import PoolConfig, SourceConfig, TokenizerConfig
from data_interventions.corpus.view import Shape
from data_interventions.pool import assembly
from data_interventions.pool.estimate import estimate_size
from data_interventions.pool.text_shards import read_documents
from data_interventions.sources.files import Files
from data_interventions.workers import Processes
from shadows_core.errors import InputError


def texts_of(pool):
    return [document.text for document in read_documents(pool, np.arange(pool.documents))]


def tokens_of(pool):
    return np.concatenate([pool.shard(shard)[0] for shard in pool.shards])


def heldout_of(pool, name="in_domain"):
    lines = (pool.folder / "heldout" / f"{name}.jsonl").read_bytes().splitlines()
    return [json.loads(line)["text"] for line in lines]


def files_of(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_every_text_is_either_held_out_or_tokenised_as_transformers_would(bench):
    from transformers import AutoTokenizer

    pool, texts = bench.pool, texts_of(bench.pool)
    assert len(pool.shards) > 2
    assert sorted(texts + heldout_of(pool)) == sorted(row["text"] for row in bench.rows)
    tokenizer = AutoTokenizer.from_pretrained(pool.folder / "tokenizer")
    expected = [n for text in texts for n in (tokenizer.eos_token_id, *tokenizer.encode(text))]
    assert tokens_of(pool).tolist() == expected
    counts = np.bincount(expected, minlength=len(tokenizer))
    assert np.array_equal(np.load(pool.folder / "token_counts.npy"), counts)


def test_workers_change_no_byte_and_shard_size_no_token(bench, make_bench):
    parallel = make_bench(bench.rows, "a", pool={"shard_mb": 0.02}, executor=Processes(2))
    assert files_of(parallel.pool.folder) == files_of(bench.pool.folder)
    whole = make_bench(bench.rows, "b").pool
    assert np.array_equal(tokens_of(whole), tokens_of(bench.pool))
    assert whole.identity == bench.pool.identity


def test_an_interrupted_build_keeps_its_shards_and_holds_one_copy(bench, make_bench, monkeypatch):
    tokenise, calls = assembly._tokenise, []

    def failing_once(*arguments):
        calls.append(arguments[0].path.name)
        if len(calls) == 3:
            raise KeyboardInterrupt
        tokenise(*arguments)

    monkeypatch.setattr(assembly, "_tokenise", failing_once)
    with pytest.raises(KeyboardInterrupt):
        make_bench(bench.rows, pool={"shard_mb": 0.02})
    pool = make_bench(bench.rows, pool={"shard_mb": 0.02}).pool
    assert len(calls) == len(pool.shards) + 1
    assert files_of(pool.folder) == files_of(bench.pool.folder)
    assert all(path.stat().st_nlink == 2 for path in pool.folder.glob("t*/0*"))


def test_an_edited_file_is_read_again(make_bench, make_texts):
    texts = make_texts(60)
    make_bench(texts)
    pool = make_bench([text.upper() for text in texts]).pool
    assert all(text.isupper() for text in texts_of(pool))


def test_whole_records_and_groups_are_held_out_whatever_their_order(make_bench, make_texts):
    pieces = np.reshape(make_texts(240, words=(20, 24)), (60, 4))
    rows = [{"text": "\n\n".join(four), "work": n // 3} for n, four in enumerate(pieces)]
    settings = {"document_bytes": 150, "heldout_fraction": 0.2}
    pool = make_bench(rows, "a", pool=settings, group_field="work").pool
    is_held = np.isin(pieces, heldout_of(pool)).reshape(20, 12)
    assert is_held.any() and (is_held.any(axis=1) == is_held.all(axis=1)).all()
    assert not set(heldout_of(pool)) & set(texts_of(pool))
    backwards = make_bench(rows[::-1], "b", pool=settings, group_field="work").pool
    assert heldout_of(backwards) == heldout_of(pool)


def test_a_few_records_still_give_held_out_text_and_one_is_refused(make_bench, make_texts):
    assert len(heldout_of(make_bench(make_texts(3), pool={"heldout_fraction": 1e-9}).pool)) == 1
    with pytest.raises(InputError, match=r"no text to train on: it has 1 records"):
        make_bench(make_texts(1))


def test_one_very_long_record_is_cut_and_held_out_in_sections(make_bench):
    pool = make_bench([" ".join(map(str, range(150_000)))], pool={"heldout_documents": 999}).pool
    texts = texts_of(pool)
    assert all(1000 <= len(text) <= 2048 for text in texts)
    assert sorted(map(int, " ".join(texts + heldout_of(pool)).split())) == list(range(150_000))


def test_spellings_of_a_domain_are_one_domain(make_bench, make_texts):
    labels = ["Café", "CAFÉ ", "cafe\u0301", "law"] * 10
    rows = [{"text": t, "domain": label} for t, label in zip(make_texts(40), labels, strict=True)]
    assert len(make_bench(rows).pool.domains) == 2


def test_out_of_domain_text_is_kept_apart(make_bench, make_texts, write_jsonl, tmp_path):
    poems = make_texts(5, "law")
    write_jsonl(tmp_path / "poems.jsonl", poems)
    pool = make_bench(make_texts(50), out_of_domain=("poems.jsonl",)).pool
    assert sorted(heldout_of(pool, "out_of_domain")) == sorted(poems)
    assert not set(poems) & set(texts_of(pool))


def test_text_that_spells_a_special_token_stays_text(make_bench, make_texts):
    pool = make_bench([f"{text} <|endoftext|> more" for text in make_texts(50)]).pool
    assert np.flatnonzero(tokens_of(pool) == pool.separator).tolist() == pool.offsets[:-1].tolist()


@pytest.fixture
def large_tokenizer(tmp_path):
    """A tokenizer of 70,000 words that truncates, and adds no end of text."""
    from transformers import PreTrainedTokenizerFast

    words = {f"w{number}": number for number in range(70_000)} | {"</s>": 70_000}
    tokenizer = Tokenizer(models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_truncation(2)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>").save_pretrained(
        tmp_path / "words"
    )
    return TokenizerConfig(name="words")


def test_large_ids_do_not_wrap_and_documents_are_always_separated(make_bench, large_tokenizer):
    texts = [f"w65535 w65536 w{69_000 + number}" for number in range(40)]
    bench = make_bench(texts, pool={"tokenizer": large_tokenizer})
    batch = bench.build(controls=(), shape=Shape(1, 20, 4)).corpus.batch(0)
    assert (batch["input_ids"][:, :3] == [70_000, 65_535, 65_536]).all()
    assert (batch["input_ids"][:, 3] >= 69_000).all()
    assert (batch["targets"][:, 3] == 70_000).all()


@pytest.mark.long
def test_the_estimate_is_near_the_real_size(make_bench, tmp_path):
    config = PoolConfig(TokenizerConfig(sample_mb=2))
    pool = make_bench(kind="sotu", pool=vars(config), out_of_domain=("builtin:bible",)).pool
    estimate = estimate_size(SourceConfig(kind="sotu"), config, Files(tmp_path))
    assert estimate.tokens == pytest.approx(pool.tokens, rel=0.15)
    assert any("Yahweh" in text for text in heldout_of(pool, "out_of_domain"))


def test_a_tokenizer_s_dropout_changes_no_token(bench, make_bench, tmp_path):
    folder = shutil.copytree(bench.pool.folder / "tokenizer", tmp_path / "noisy")
    content = json.loads((folder / "tokenizer.json").read_bytes())
    content["model"]["dropout"] = 0.3
    (folder / "tokenizer.json").write_text(json.dumps(content))
    pool = make_bench(bench.rows, pool={"tokenizer": TokenizerConfig(name="noisy")}).pool
    assert np.array_equal(tokens_of(pool), tokens_of(bench.pool))
    assert not Tokenizer.from_file(str(pool.folder / "tokenizer" / "tokenizer.json")).model.dropout


def test_out_of_domain_text_need_not_have_the_source_s_text_field(
    make_bench, make_texts, write_jsonl, tmp_path
):
    rows, poems = [{"prose": text} for text in make_texts(50)], make_texts(2, "law")
    write_jsonl(tmp_path / "poems/a.jsonl", [{"prose": poems[0], "text": "title"}])
    write_jsonl(tmp_path / "poems/b.jsonl", [poems[1]])
    pool = make_bench(rows, text_field="prose", out_of_domain=("poems",)).pool
    assert sorted(heldout_of(pool, "out_of_domain")) == sorted(poems)
    write_jsonl(tmp_path / "empty.jsonl", [""])
    with pytest.raises(InputError, match="has no text"):
        make_bench(rows, text_field="prose", out_of_domain=("empty.jsonl",))
