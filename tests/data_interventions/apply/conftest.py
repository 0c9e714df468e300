import itertools
import json
from types import SimpleNamespace

import pytest

from data_interventions.apply.freeze import Tested as Planned
from data_interventions.apply.freeze import freeze
from data_interventions.corpus.context import Setting
from data_interventions.corpus.plan import Layer, plan_corpus
from data_interventions.corpus.recipe import Recipe, Step
from data_interventions.corpus.registry import PoolRegistry
from data_interventions.corpus.trunk import Position, layers_of
from data_interventions.corpus.view import Corpus, Shape
from pipeline.api.apply import apply

SHAPE = Shape(steps=4, batch_size=2, sequence_length=32)


class Probe:
    """Notes the documents that reach it."""

    def apply(self, draw, context):
        self.documents = context.read(draw)
        return draw


@pytest.fixture(scope="session")
def frozen(tmp_path_factory):
    """A condition's recipe, with the documents that its operations were offered and left."""
    folder, count = tmp_path_factory.mktemp("recipes"), itertools.count()

    def frozen(bench, *data, seed=0, base=(), window=(0.0, 1.0), source=None, **settings):
        setting = Setting(
            PoolRegistry(bench.pool, bench.execution), heldout_groups=bench.groups, **settings
        )
        layers = layers_of([Recipe("base", base), Recipe("mine", data, window)], setting)
        probes = [Step("probe", Probe(), "probe"), Step("probe", Probe(), "probe")]
        probed = [layers[0], Layer((*layers[1].steps, probes[1]), window)]
        stream = plan_corpus(probed, SHAPE, seed, setting).stream
        plan_corpus([layers[0], Layer((probes[0],), window)], SHAPE, seed, setting)
        corpus = Corpus(SHAPE, stream, setting.registry.dataset)
        sources = {k.removeprefix("source.mix."): s for k, s in bench.source.sources().items()}
        tested = Planned("mine", seed, layers, Position(), setting, corpus, sources)
        recipe, path = freeze(tested, source), folder / f"{next(count)}.json"
        path.write_text(recipe.text)
        offered, left = (probe.operation.documents for probe in probes)
        return SimpleNamespace(recipe=recipe, path=path, offered=offered, left=left)

    return frozen


@pytest.fixture(scope="session")
def applied(tmp_path_factory):
    """The result of a recipe, with the records of its JSON Lines files."""

    def applied(frozen, *sources, out=None, **options):
        out, lines = out or tmp_path_factory.mktemp("out"), []
        result = apply(frozen.path, sources, out=out, say=lines.append, **options)
        files = sorted(
            path for path in out.rglob("*") if path.is_file() and ".shadows" not in path.parts
        )
        texts = [path.read_bytes() for path in files if path.suffix == ".jsonl"]
        return SimpleNamespace(
            out=out,
            rows={row.domain: row for row in result.rows},
            printed="\n".join(lines),
            files={str(path.relative_to(out)): path.read_bytes() for path in files},
            records=(records := [json.loads(line) for text in texts for line in text.splitlines()]),
            ids=[record.get("id") for record in records],
        )

    return applied


@pytest.fixture(scope="session")
def make_records(make_texts):
    """Records of two domains, of which every fifth is cut into several documents."""
    import numpy as np

    def make_records(count, seed=0):
        rng, records = np.random.default_rng(seed), []
        for domain, shift in (("news", 0.0), ("law", 0.4)):
            for number, text in enumerate(make_texts(count // 2, domain, seed, (10, 30))):
                more = make_texts(3, domain, seed * 10**6 + number + 1) if number % 5 == 0 else []
                records.append(
                    {
                        "id": f"{domain}-{seed}-{number}",
                        "text": "\n\n".join([text, *more]),
                        "domain": domain,
                        "quality": float(np.float32(rng.random() + shift)),
                        "stars": int(rng.integers(4)),
                        "some": [None, "NaN", *rng.random(6).round(1).tolist()][number % 8],
                        "meta": {"site": [None, "A", "a ", "b", 3][int(rng.integers(5))]},
                    }
                )
        return [records[place] for place in rng.permutation(len(records))]

    return make_records


@pytest.fixture(scope="session")
def sample(bench, make_records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    sample = type(bench)(folder, make_records(400), pool={"document_bytes": 256})
    sample.file = folder / "texts.jsonl"
    return sample
