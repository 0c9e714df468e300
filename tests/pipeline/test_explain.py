"""`shadows explain` on a small study of a user's own text, in which one word is respelt."""

import json
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from benchmark_shadows import InputError, Study
from data_interventions.corpus.stream import Stream
from data_interventions.corpus.view import open_corpus
from data_interventions.pool.store import Pool
from diagnostics.runs.csv_files import read_csv
from diagnostics.runs.metrics import HELD_OUT
from pipeline.api.explain import _confirm, _Pair
from pipeline.api.explain_records import Records
from pipeline.config.params import load_study
from pipeline.layout import Layout, Run
from pipeline.stages.shards import execution_context

pytestmark = pytest.mark.xdist_group("explain")

WORD, MARKUP = "harbour", "<script>alert(1)</script>"
ID_FORMS = ("{:04}", "={}+1", "<b>{}")
RESPELL = f"""
def respell(document) -> str:
    return document.text.replace("{WORD}", "zzqx")
"""


def records(count=1500):
    rng = np.random.default_rng(0)
    words = [a + b for a in ("ba", "de", "ki", "lo", "mu", "ny") for b in ("r", "st", "nk", "ph")]
    words += ["NA", "=1+1", "語", "\r\n", MARKUP]
    for number in range(count):
        text = [*rng.choice(words, 14), *[*[WORD] * 4, MARKUP] * (number % 4 == 0)]
        yield {
            "key": ID_FORMS[number % 3].format(number),
            "text": f"A {' '.join(rng.permutation(text))}.",
            "domain": ("NA", "news")[number % 5 < 2],
            "meta": {"quality": rng.random()},
        }


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = Study.create(tmp_path_factory.mktemp("explain") / "study", blank=True, say=print)
    (study.root / "texts.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records()))
    (study.root / "mine.py").write_text(RESPELL)
    quiz = [{"question": f"{n} bar", "choices": [WORD, "dest"], "answer": 0} for n in range(5)]
    (study.root / "quiz.jsonl").write_text("".join(json.dumps(r) + "\n" for r in quiz))
    study.configure(
        *("preset=smoke", "source=files", "source.paths=[texts.jsonl]", "seeds=[0,1,2]"),
        *("training.steps=48", "training.batch_size=6", "training.learning_rate=0.01"),
        *("training.checkpoints=[0.5]", "comparison.figure_formats=[]"),
        *("pool.heldout_documents=60", "benchmarks.heldout_in_domain.limit=60"),
        *("source.id_field=key", "+benchmarks.quiz={path:quiz.jsonl}"),
        "+conditions.respelt={data:[{op:mine.respell}]}",
    )
    return study.run(jobs=1)


@pytest.fixture(scope="module")
def out(study):
    study.explain("respelt", out := study.root.parent / "out")
    return out


def effects(study, step):
    rows = read_csv(study.root / "results/tables/contrasts.csv")
    return rows[(rows["condition"] == "respelt") & (rows["step"] == step)].set_index("metric")


def test_every_kind_adds_up_to_the_effect_in_the_studys_own_table(study, out):
    early = study.explain("respelt", step=24)
    for step, slices in ((48, read_csv(out / "slices.csv")), (24, early.slices)):
        rows, sums = effects(study, step), slices.groupby("kind")["contribution"].sum()
        assert {"token", "word", "domain", "document", "field:meta.quality"} <= set(sums.index)
        assert sums.to_numpy() == pytest.approx(rows["difference"][HELD_OUT], abs=1e-6)
        news = slices.set_index(["kind", "slice"]).loc["domain", "news"]
        theirs = rows.loc[HELD_OUT.replace("/", "/news/")]
        for column in ("difference", "low", "high"):
            assert news[column] == pytest.approx(theirs[column], abs=1e-6)
    total = read_csv(out / "items.csv")["contribution"].sum()
    assert total == pytest.approx(effects(study, 48)["difference"]["quiz/bits_per_byte"])


def test_the_word_comes_first_and_the_leads_are_the_controls_documents_with_it(out):
    first, leads = read_csv(out / "slices.csv").iloc[0], read_csv(out / "leads.csv")
    assert (first["slice"], first["stands_out"], first["exposures"]) == (f" {WORD}", True, 0)
    assert first["control_count"] == first["control_exposures"] > 100
    texts = {record["key"]: record["text"] for record in records()}
    suspects = leads[leads["suspected"]]
    assert len(suspects) > 50 and (suspects["exposures"] == 0).all()
    assert all(WORD in texts[name] for name in suspects["id"])
    assert all(text.strip("…") in texts[name] for name, text in leads[["id", "text"]].to_numpy())


def test_rewritten_documents_have_the_ids_of_their_originals(study):
    layout, given = Layout(study.root), {record["key"]: record["text"] for record in records()}
    corpus = open_corpus(layout.view(Run("respelt", 0)), layout.pool)
    documents = corpus.stream.documents[:40]
    sizes = corpus.dataset.gather(documents, lambda pool: pool.lengths)
    texts = corpus.dataset.texts(Stream(documents, 0 * sizes, np.cumsum(sizes)))
    known = Records([], Pool(layout.pool), execution_context(layout).cache)
    ((pool, _, local),) = corpus.dataset.split(documents)
    assert known.is_rewritten(pool)
    assert [given[name].replace(WORD, "zzqx") for name in known.ids(pool, local)] == texts


def test_domains_fields_and_classes_have_the_tokens_that_each_side_read(study, out):
    slices = read_csv(out / "slices.csv").set_index(["kind", "slice"])
    given, layout = pd.DataFrame(records()).set_index("text"), Layout(study.root)
    for name, column in {"respelt": "exposures", "coverage": "control_exposures"}.items():
        read = []
        for seed in range(3):
            corpus = open_corpus(layout.view(Run(name, seed)), layout.pool)
            documents = corpus.stream.documents
            sizes = corpus.dataset.gather(documents, lambda pool: pool.lengths)
            texts = corpus.dataset.texts(Stream(documents, 0 * sizes, np.cumsum(sizes)))
            own = given.loc[[text.replace("zzqx", WORD) for text in texts]]
            read.append(
                own.assign(tokens=corpus.stream.lengths / 3, opens=corpus.stream.skips == 0)
            )
        read, counts = pd.concat(read), slices[column]
        expected = read.groupby("domain")["tokens"].sum().to_dict()
        assert counts["domain"].to_dict() == pytest.approx(expected, abs=0.01)
        for label, count in counts["field:meta.quality"].items():
            low, high = map(float, label.split(" to "))
            inside = read["meta"].str["quality"].between(low, high)
            assert count == pytest.approx(read["tokens"][inside].sum(), abs=0.01)
        # The separator before a document is no text.
        text_tokens = read["tokens"].sum() - read["opens"].sum() / 3
        assert counts["token_class"].sum() == pytest.approx(text_tokens, abs=0.1)
        assert counts["position"].sum() == pytest.approx(text_tokens, rel=0.03)


def test_documents_have_the_users_ids_and_those_with_the_word_moved_most(out):
    documents, given = read_csv(out / "documents.csv"), pd.DataFrame(records()).set_index("key")
    assert documents["domain"].tolist() == given["domain"][documents["id"]].tolist()
    worst = documents.nlargest(5, "difference")["id"]
    assert given["text"][worst].str.contains(WORD).all()
    assert "\n=" not in (out / "documents.csv").read_text()


class Tags(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, _):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_the_page_names_the_word_and_users_text_stays_text(out):
    page = Tags(out / "report.html")
    assert f"The change lies in the token “ {WORD}”" in page.text
    assert MARKUP in page.text and "b" not in page.tags and page.tags.count("script") == 4


def test_the_report_gets_the_line_without_rescoring_and_only_of_the_same_effect(study, out):
    assert study.plan()["stage"].tolist() == ["report"]
    assert f"lies in the token “ {WORD}”" in Tags(study.run().report).text
    assert study.plan().empty
    stored = study.root / "work/explained/respelt/coverage.json"
    earlier = json.loads(stored.read_text())
    earlier["effect"]["difference"] += 0.01
    stored.write_text(json.dumps(earlier))
    assert "lies in the token" not in Tags(study.run().report).text


@pytest.fixture
def copy(study, tmp_path):
    return Study(shutil.copytree(study.root, tmp_path / "copy"))


@pytest.mark.parametrize(
    "name, options, message",
    [
        ("coverage", {}, "is a baseline.*respelt"),
        ("respel", {}, 'no condition "respel"'),
        ("respelt", {"step": 5}, "Give one of 24, 48"),
        ("coverage", {"control": "respelt"}, "comparison.pairs"),
        ("respelt", {"tokens": 0}, "1 or more"),
    ],
)
def test_what_cannot_be_explained_is_refused(study, name, options, message):
    with pytest.raises(InputError, match=message):
        study.explain(name, **options)


def test_an_attribute_slices_the_effect_as_its_documents_do(copy, tmp_path):
    batches = pd.Series({r["key"]: "abc"[n % 7 % 3] for n, r in enumerate(records())}, name="batch")
    batches[::-1].rename_axis("key").to_csv(copy.root / "batches.csv")
    copy.configure("source.attributes=[batches.csv]").explain("respelt", out := tmp_path / "out")
    slices, documents = read_csv(out / "slices.csv"), read_csv(out / "documents.csv")
    found = slices[slices["kind"] == "field:batch"].set_index("slice")["contribution"]
    expected = documents.groupby(documents["id"].map(batches))["contribution"].sum()
    assert found.to_dict() == pytest.approx(expected.to_dict()) and len(found) == 3


def test_checkpoints_that_are_gone_or_are_not_those_that_were_scored_are_refused(copy):
    weights = copy.root / "runs/respelt/seed1/step48/model.safetensors"
    weights.unlink()
    with pytest.raises(InputError, match="has no weights"):
        copy.explain("respelt")
    shutil.copy(weights.parents[1] / "step24/model.safetensors", weights)
    with pytest.raises(InputError, match="out of date"):
        copy.explain("respelt")


def test_a_study_that_has_not_run_is_told_so(tmp_path):
    with pytest.raises(InputError, match=r"no results to explain yet.*shadows submit --local"):
        Study.create(tmp_path).explain("frequency")


def test_one_seed_and_fine_tuning_are_refused(finished):
    for name, message in {"repetition": "one finished seed", "deduplicated": "fine-tuning"}.items():
        with pytest.raises(InputError, match=message):
            Study(finished.root).explain(name)


def test_confirm_adds_two_conditions_through_the_ledger_and_outdates_no_run(copy, capsys):
    for _ in range(2):  # the second replaces the first
        Study(copy.root, say=print).explain("respelt", confirm=True)
    said = capsys.readouterr().out
    assert f"show the token “ {WORD}” moving as under respelt" in said and "No effect" not in said
    with (layout := Layout(copy.root)).entered():
        table = load_study(layout).table
    ours, placebo = table.conditions["respelt_leads"], table.conditions["respelt_leads_placebo"]
    assert (ours.base, ours.data[0]["op"]) == ("coverage", "remove")
    assert placebo.data == ({"op": "placebo", "of": list(ours.data)},)
    assert all("_leads" in stage for stage in copy.plan()["stage"] if "@" in stage)


def test_confirm_says_so_if_no_effect_was_found(copy):
    found = copy.explain("respelt")
    with (layout := Layout(copy.root)).entered():
        pair = _Pair.of(load_study(layout), "respelt", None, None)
        pair = replace(pair, effect=replace(pair.effect, p_adjusted=1.0))
        slices, leads = found.slices.assign(stands_out=False), found.leads.query("kind != 'item'")
        said = _confirm(pair, replace(found, slices=slices, leads=leads))
    assert said.startswith("No effect was found") and "Added respelt_leads" in said


@pytest.mark.long
def test_taking_the_leads_from_the_control_does_what_the_condition_did(copy):
    copy.explain("respelt", confirm=True)
    first = (
        copy.run(jobs=1).explain("respelt_leads", control="respelt_leads_placebo").slices.iloc[0]
    )
    assert first["slice"] == f" {WORD}" and first["low"] > 0
