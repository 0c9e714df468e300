import pytest

from data_interventions.config import Source
from data_interventions.corpus.view import Shape
from shadows_core.errors import InputError


def test_sources_mix_by_weight_from_start_to_end(make_bench, make_texts, write_jsonl, tmp_path):
    for name in ("news", "law"):
        texts = make_texts(200, name)
        texts += texts * (name == "law")  # removing these copies must not shift the weights
        rows = [{"text": text, "domain": f"{name}{n % 2}"} for n, text in enumerate(texts)]
        write_jsonl(tmp_path / f"{name}.jsonl", rows)
    mix = {"news": Source(paths=("news.jsonl",), weight=3), "law": Source(paths=("law.jsonl",))}
    bench = make_bench(mix=mix)
    for built in (bench.build(controls=()), bench.build()):
        for half in (built.documents(0, 10), built.documents(10, 20)):
            law = sum(row["tokens"] for row in half if "law" in row["domain"])
            assert law / 2560 == pytest.approx(0.25, abs=0.05)
    with pytest.raises(InputError, match=r"source.mix.news is too small .* needs 13,440 tokens"):
        bench.build(shape=Shape(70, 4, 64))
