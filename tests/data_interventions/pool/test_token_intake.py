import gzip
import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer

from data_interventions.config import Source, TokenizerConfig
from data_interventions.corpus.export import export_corpus
from data_interventions.corpus.view import Shape
from data_interventions.pool import store
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import read_documents
from data_interventions.pool.tokenizer import train_tokenizer
from data_interventions.sources.token_files import open_tokens, write_megatron_index
from shadows_core.errors import InputError


@pytest.fixture(scope="module")
def tokenizer(bench):
    return bench.pool.folder / "tokenizer"


@pytest.fixture(scope="module")
def texts(bench):
    return [row["text"] for row in bench.rows]


@pytest.fixture(scope="module")
def documents(texts, tokenizer):
    """Each text's ids, and then the end of text."""
    encoded = Tokenizer.from_file(str(tokenizer / "tokenizer.json")).encode_batch(texts)
    return [[*encoding.ids, 0] for encoding in encoded]


@pytest.fixture
def from_tokens(make_bench, tokenizer):
    def build(*paths, pool=(), name=tokenizer, **source):
        settings = {"tokenizer": TokenizerConfig(name=str(name)), "shard_mb": 0.02, **dict(pool)}
        return make_bench(kind="tokens", paths=tuple(map(str, paths)), pool=settings, **source)

    return build


def write(path, documents, dtype="<u2"):
    ids, ends = np.concatenate(documents).astype(dtype), np.cumsum(list(map(len, documents)))
    path.parent.mkdir(exist_ok=True)
    np.save(path, ids) if path.stem == "headed" else ids.tofile(path)
    if path.suffix == ".bin":
        with path.with_suffix(".idx").open("wb") as file:
            write_megatron_index(file, ends, ids.dtype)
    if path.suffix == ".ds":
        ends.astype("<u8").tofile(f"{path}.index")
    return path


def held_out(pool):
    return (pool.folder / "heldout/in_domain.jsonl").read_bytes()


def assert_is_the_pool_of_the_text(pool, bench):
    assert held_out(pool) == held_out(bench.pool)
    assert all(np.array_equal(pool.column(n), bench.pool.column(n)) for n in ("hashes", "offsets"))
    assert not list(pool.folder.glob("tokens/*.bin"))
    tokens = [np.concatenate([p.shard(n)[0] for n in p.shards]) for p in (pool, bench.pool)]
    assert np.array_equal(*tokens)


@pytest.mark.parametrize(
    ("name", "dtype", "named"),
    [
        *(("a.bin", "<u2", "a.idx"), ("a.bin", "<i4", "a"), ("d/a.ds", "<u4", "d")),
        *(("a.ds", "<u2", "a.ds*"), ("a.npy", "<u2", "*.npy"), ("a.npy", "<u4", "a.npy")),
        *(("headed.npy", "<i8", "headed.npy"), ("a.npy", "<i8", "a.npy")),
    ],
)
def test_tokens_give_the_pool_of_their_text(
    bench, documents, from_tokens, tmp_path, name, dtype, named
):
    write(tmp_path / name, documents, dtype)
    assert_is_the_pool_of_the_text(from_tokens(named).pool, bench)


@pytest.mark.xdist_group("s3")
def test_tokens_in_a_bucket_give_a_pool_that_needs_it_no_more(
    bench, documents, from_tokens, tmp_path, s3, bucket
):
    names = ["a.bin", "b.ds", "c.npy", "headed.npy"]
    for name, some in zip(names, np.array_split(np.arange(len(documents)), 4), strict=True):
        write(tmp_path / "up" / name, [documents[n] for n in some], "<i4")
    s3.put(f"{tmp_path}/up/", f"{bucket}/web", recursive=True)
    pool = from_tokens(f"{bucket}/web/a", f"{bucket}/web").pool
    s3.rm(f"{bucket}/web", recursive=True)
    assert held_out(pool) == held_out(bench.pool)
    tokens = [np.concatenate([p.shard(n)[0] for n in p.shards]) for p in (pool, bench.pool)]
    assert np.array_equal(*tokens)


def test_a_sample_of_token_files_has_whole_documents_from_all_over(
    texts, documents, from_tokens, tmp_path
):
    write(tmp_path / "a.bin", documents)
    count = sum(map(len, documents))
    pool = from_tokens("a", sample=f"{count // 4}tokens", pool={"shard_mb": 0.001}).pool
    places = [texts.index(d.text) for d in read_documents(pool, np.arange(pool.documents))]
    assert pool.manifest["sources"]["source"]["sample"] == pytest.approx(0.25, rel=0.001)
    assert pool.tokens == pytest.approx(count / 4, rel=0.25)
    assert np.histogram(places, 4, (0, len(texts)))[0].min() > len(texts) / 32


def test_operations_give_the_batches_that_they_give_on_text(
    bench, documents, from_tokens, tmp_path
):
    write(tmp_path / "a.bin", documents, "<i4")
    data = ({"op": "dedup", "method": "near"}, {"op": "select_frequent"})
    settings = {"window": (0.2, 0.6), "controls": (), "shape": Shape(20, 4, 32, shuffle_rows=True)}
    tokens, text = (b.build(*data, **settings) for b in (from_tokens("a"), bench))
    assert np.array_equal(tokens.batches(), text.batches())
    assert tokens.summary == text.summary


@pytest.mark.parametrize("seed", range(3))
def test_long_documents_are_cut_between_characters_and_keep_every_id(
    tokenizer, from_tokens, make_texts, tmp_path, seed
):
    rng, loaded = (
        np.random.default_rng(seed),
        Tokenizer.from_file(str(tokenizer / "tokenizer.json")),
    )
    parts = [*make_texts(30, words=(1, 30)), "日本語の文章" * 20, "🙂" * 40, "é\n"]
    texts = [f"{n} " + " ".join(rng.choice(parts, rng.integers(1, 12))) + "." for n in range(40)]
    write(tmp_path / "a.npy", [[*loaded.encode(text).ids, 0] for text in texts])
    settings = {"document_bytes": 100, "shard_mb": rng.uniform(0.001, 0.01)}
    pool = from_tokens("a.npy", pool=settings | {"heldout_fraction": 1e-9}).pool
    pieces = np.array([d.text for d in read_documents(pool, np.arange(pool.documents))], object)
    assert max(len(piece.encode()) for piece in pieces) <= 100
    ids = np.split(np.concatenate([pool.shard(n)[0] for n in pool.shards]), pool.offsets[1:-1])
    records = pool.column("records")
    assert len(set(records)) == 39
    for record in set(records):
        assert "".join(pieces[records == record]) == texts[record]
        own = [n for place in np.flatnonzero(records == record) for n in ids[place][1:]]
        assert own == loaded.encode(texts[record]).ids


def test_domains_and_mixed_in_tokens(bench, documents, from_tokens, tmp_path):
    write(tmp_path / "d/news.bin", documents[:400])
    write(tmp_path / "d/law.npy", documents[400:550])
    write(tmp_path / "more.ds", documents[550:])
    built = from_tokens("d", domain_field="_file", pool={"domain_bytes": 1000})
    lines = held_out(built.pool).splitlines()
    domains = {row["text"]: row["domain"] for row in bench.rows}
    assert {(domains[r["text"]], r["domain"]) for r in map(json.loads, lines)} == {
        *(("news", "news"), ("law", "law"))
    }
    mix = {"op": "mix", "source": {"kind": "tokens", "paths": ["more.ds"]}, "share": 0.25}
    mixed = built.build(mix)
    assert mixed.shares()[""] == pytest.approx(0.25)
    assert len(set(mixed.texts()) - set(domains)) <= 2  # the last of each source is cut


def test_an_export_is_read_back_as_its_documents(control, from_tokens, tmp_path):
    export_corpus(control.corpus, tmp_path / "out/a", format="megatron")
    pool = from_tokens("out", pool={"heldout_documents": 999}).pool
    texts = [document.text for document in read_documents(pool, np.arange(pool.documents))]
    texts += [json.loads(line)["text"] for line in held_out(pool).splitlines()]
    assert sorted(texts) == sorted(filter(None, control.texts()))


def test_a_study_moves_with_its_token_files_and_misses_them(documents, from_tokens, tmp_path):
    write(tmp_path / "a.npy", documents)
    tokens = from_tokens("a.npy").pool.shard(0)[0]
    moved = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-moved"))
    (tmp_path / "a.npy").unlink()
    assert np.array_equal(Pool(moved / "pool").shard(0)[0], tokens)
    with pytest.raises(InputError, match=r"a\.npy, which is gone"):
        Pool(tmp_path / "pool").shard(0)


@pytest.mark.parametrize(
    ("size", "first", "message"),
    [(300, 0, "but the tokenizer has 300"), (400, 300, "not written"), (600, 0, "not written")],
)
def test_another_tokenizer_is_caught(documents, texts, from_tokens, tmp_path, size, first, message):
    write(tmp_path / "a.bin", documents)
    (tmp_path / "other").mkdir()
    train_tokenizer(texts[first:], size, tmp_path / "other")
    with pytest.raises(InputError, match=message):
        from_tokens("a", name="other")


def test_a_wrong_width_a_cut_file_and_no_separator_are_caught(documents, from_tokens, tmp_path):
    for name, dtype, claimed in (("a.npy", "<u4", "uint16"), ("b.npy", "<u2", "uint32")):
        with pytest.raises(InputError, match=f"dtype is {claimed}, but"):
            from_tokens(write(tmp_path / name, documents, dtype), dtype=claimed)
    for name, damaged in (("c.bin", "c.bin"), ("d.bin", "d.idx"), ("e.ds", "e.ds"), ("f.npy",) * 2):
        write(tmp_path / name, documents)
        (tmp_path / damaged).write_bytes((tmp_path / damaged).read_bytes()[:-9])
        with pytest.raises(InputError, match="cut off"):
            from_tokens(name)
    write(tmp_path / "g.npy", [[*ids[:-1], 199] for ids in documents])
    with pytest.raises(InputError, match=r"source\.separator"):
        from_tokens("g.npy")
    assert from_tokens("g.npy", separator=199).pool.manifest["sources"]["source"]["records"] == 620


@pytest.mark.parametrize("vocabulary", [5, 300, 50_257, 65_536, 151_643])
@pytest.mark.parametrize("seed", range(3))
def test_a_bare_file_s_width_is_found_whatever_its_ids_and_padding(tmp_path, vocabulary, seed):
    rng = np.random.default_rng(seed)
    ids = (rng.zipf(1.2, rng.integers(50, 90_000)) % vocabulary).astype(np.int64)
    ids[: rng.integers(len(ids) // 2)] = 0
    for dtype in ("<u2", "<u4", "<i8")[vocabulary > 2**16 :]:
        ids.astype(dtype).tofile(tmp_path / "a.npy")
        file = open_tokens(tmp_path / "a.npy", np.dtype(dtype).name, vocabulary, "source")
        assert np.array_equal(file.read(0, file.tokens), ids)


def changed_tokenizer(tokenizer, folder, specials=(), filler=0, **settings):
    loaded = Tokenizer.from_file(str(shutil.copytree(tokenizer, folder) / "tokenizer.json"))
    loaded.add_special_tokens(list(specials))
    content = json.loads(loaded.to_str())
    content["model"]["vocab"] |= {f"zq{n}": n for n in range(400, filler)}
    (folder / "tokenizer.json").write_text(json.dumps(content))
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


def test_16_bits_are_refused_for_a_larger_vocabulary(documents, tokenizer, from_tokens, tmp_path):
    large = changed_tokenizer(tokenizer, tmp_path / "large", filler=2**16 + 1)
    for name in ("a.bin", "a.ds", "a.npy", "headed.npy"):
        with pytest.raises(InputError, match="holds uint16, which has room for 65,536 ids"):
            from_tokens(write(tmp_path / name, documents), name=large)


def test_a_chat_model_s_end_of_turn_is_not_taken_for_the_end_of_documents(
    documents, tokenizer, from_tokens, tmp_path
):
    turn, specials = 400, ["<|im_end|>", "<|im_start|>"]
    chat = changed_tokenizer(tokenizer, tmp_path / "chat", specials, eos_token=specials[0])
    base = changed_tokenizer(tokenizer, tmp_path / "base", specials)
    few = [[*ids[:-1], *[turn] * (n % 99 == 0), 0] for n, ids in enumerate(documents)]
    chats = [[401, *ids[:-1], turn, 401, *ids[:-1], turn, 0] for ids in documents]
    for name, some in (("few.npy", few), ("chats.npy", chats)):
        for cut in (0, 3):  # a shard may end inside a document
            write(tmp_path / name, [*some[:-1], some[-1][: -cut or None]])
            with pytest.raises(InputError, match=r"<\|endoftext\|> \(id 0.*source\.separator="):
                from_tokens(name, name=chat)
        write(tmp_path / name, some)
        for built in (from_tokens(name, name=chat, separator=0), from_tokens(name, name=base)):
            assert built.pool.manifest["sources"]["source"]["records"] == len(documents)


def test_olmo_s_bounds_part_documents_that_lost_their_end(bench, documents, from_tokens, tmp_path):
    cut = [ids[: -1 if n % 3 else None] for n, ids in enumerate(documents)]
    write(tmp_path / "a.npy", cut, "<u4")
    ends = np.cumsum(list(map(len, cut)))
    rows = [
        f'{end - len(ids)},{end},"id,{end}",a.jsonl,1\n' for ids, end in zip(cut, ends, strict=True)
    ]
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress("".join(rows).encode()))
    assert_is_the_pool_of_the_text(from_tokens("a.npy").pool, bench)
    for wrong in (rows[:300], rows[1:], [*rows, f"{ends[-1]},{ends[-1] + 9}\n"], ["a,b\n"], []):
        (tmp_path / "a.csv.gz").write_bytes(gzip.compress("".join(wrong).encode()))
        with pytest.raises(InputError, match=r"a\.csv\.gz .* move it away"):
            from_tokens("a.npy")


@pytest.mark.parametrize("settled", [-9, 9])
def test_a_token_file_edited_in_place_gives_no_other_tokens(
    documents, from_tokens, tmp_path, monkeypatch, settled
):
    monkeypatch.setattr(store, "SETTLED_SECONDS", settled)
    files = {"a.npy": documents[:400], "b.npy": documents[400:]}
    for name, some in files.items():
        write(tmp_path / name, some)
    mix = {"op": "mix", "source": {"kind": "tokens", "paths": ["b.npy"]}, "share": 0.5}
    built = from_tokens("a.npy").build(mix)
    batches = built.batches()
    # Only a file that is not known to be untouched costs any decoding.
    assert ["_decoder" in vars(pool) for pool in built.corpus.dataset.pools] == [settled > 0] * 2
    for name, some in files.items():
        write(tmp_path / name, [[*ids[:2], ids[2] ^ 1, *ids[3:]] for ids in some])
        for read in (built.batches, lambda: export_corpus(built.corpus, tmp_path / "out.npy")):
            with pytest.raises(InputError, match=f"{name} has changed since the pool was built"):
                read()
        write(tmp_path / name, some)
        assert np.array_equal(built.batches(), batches)


def test_settings_that_would_do_nothing_are_refused(make_bench):
    with pytest.raises(InputError, match=r"pool\.tokenizer\.name"):
        make_bench(kind="tokens", paths=("a.idx",))
    for settings in ({"kind": "tokens", "text_field": "body"}, {"dtype": "uint16"}):
        with pytest.raises(InputError, match="does nothing"):
            Source(**settings)


@pytest.mark.long
@pytest.mark.parametrize("dtype", [np.uint16, np.int32])
def test_megatron_s_own_files_are_read(bench, documents, from_tokens, tmp_path, dtype):
    import torch

    megatron = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    builder = megatron.IndexedDatasetBuilder(str(tmp_path / "web_text_document.bin"), dtype)
    for ids in documents:
        # As with --split-sentences, a document may be several sequences.
        for sequence in (ids[:9], ids[9:]):
            builder.add_item(torch.tensor(sequence))
        builder.end_document()
    builder.finalize(str(tmp_path / "web_text_document.idx"))
    assert_is_the_pool_of_the_text(from_tokens("web_text_document.idx").pool, bench)


@pytest.mark.long
@pytest.mark.parametrize("writer", ["DocumentTokenizer", "MegatronDocumentTokenizer"])
def test_datatrove_s_own_files_are_read(bench, texts, tokenizer, from_tokens, tmp_path, writer):
    tokens = pytest.importorskip("datatrove.pipeline.tokens")
    from datatrove.data import Document

    step = getattr(tokens, writer)(
        str(tmp_path / "out"),
        tokenizer_name_or_path=str(tokenizer / "tokenizer.json"),
        eos_token="<|endoftext|>",
        **({"shuffle_documents": False} if writer == "DocumentTokenizer" else {}),
    )
    step.run(Document(text, str(number)) for number, text in enumerate(texts))
    assert_is_the_pool_of_the_text(from_tokens("out").pool, bench)


@pytest.mark.long
@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_olmo_s_own_files_are_read(bench, documents, from_tokens, tmp_path, dtype):
    olmo = pytest.importorskip("olmo_core.data.utils")
    path = tmp_path / "out/part-0-00000.npy"
    olmo.write_array_to_disk(np.concatenate(documents).astype(dtype), path)
    olmo.write_document_indices(path, dtype=dtype, eos_token_id=0)
    assert_is_the_pool_of_the_text(from_tokens("out/*").pool, bench)
