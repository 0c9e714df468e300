from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.sources.files import read_splits
from shadows_core.errors import InputError

SKY = {"question": "Sky?", "choices": ["red", "blue", "green"], "label": 1}
GRASS = {"question": "Grass?", "choices": ["green", "pink"], "label": 0}
SAME_ITEMS = {
    "plain.jsonl": [SKY, GRASS],
    "letters.jsonl": [SKY | {"label": "B"}, GRASS | {"label": "(a)"}],
    "texts.jsonl": [
        {"Prompt": "Sky?", "Options": SKY["choices"], "Answer": "blue"},
        {"Prompt": "Grass?", "Options": GRASS["choices"], "Answer": "Green"},
    ],
    "arc.jsonl": [
        {
            "question": "Sky?",
            "choices": {"text": SKY["choices"], "label": list("ABC")},
            "answerKey": "B",
        },
        {
            "question": "Grass?",
            "choices": {"text": GRASS["choices"], "label": ["1", "2"]},
            "answerKey": "1",
        },
    ],
    "columns.csv": "Question,A,B,C,Answer\nSky?,red,blue,green,B\nGrass?,green,pink,,A\n",
    "numbered.csv": "question,Choice 1,Choice 2,Choice 3,label\n"
    "Sky?,red,blue,green,1\nGrass?,green,pink,,0\n",
    "pandas.csv": "question,choices,label\n"
    "Sky?,\"['red', 'blue', 'green']\",1.0\nGrass?,\"['green', 'pink']\",0.0\n",
    "numpy.csv": "question,choices,label\n"
    "Sky?,\"['red' 'blue'\n 'green']\",1\nGrass?,['green' 'pink'],0\n",
    "sheet.csv": "\ufeffMy quiz;;\r\n\r\nQUESTION;Choices;Label\r\n"
    " Sky? ;red | blue | green;1,0\r\nGrass?;green|pink;0\r\n",
}


def read(path, **keys):
    return read_splits(BenchmarkConfig(path=str(path), **keys), Path())


@pytest.mark.parametrize("name", SAME_ITEMS)
def test_multiple_choice_reads_alike_however_it_is_written(write, name):
    splits = read(write(name, SAME_ITEMS[name]))
    found = [
        {"question": q.text, "choices": list(q.options), "label": q.label} for q in splits.test
    ]
    assert (splits.style, found) == ("choice", [SKY, GRASS])


@pytest.mark.parametrize(
    ("record", "style", "text", "options", "accepted"),
    [
        ({"good": "He runs.", "bad": "He run."}, "choice", "", ("He runs.", "He run."), ()),
        (
            {"question": "2+2?", "answer": "Add.\n#### 4"},
            "generation",
            "2+2?",
            ("Add.\n#### 4",),
            ("4",),
        ),
        (
            {"question": "2+2?", "answer": "Add.", "final": 4},
            "generation",
            "2+2?",
            ("Add.",),
            ("4",),
        ),
        ({"question": "2-2?", "final": 0}, "generation", "2-2?", ("0",), ("0",)),
        (
            {"question": "Who?", "answers": ["Al", "Bo"]},
            "generation",
            "Who?",
            ("Al",),
            ("Al", "Bo"),
        ),
        (
            {"instruction": "Flip.", "input": "ab", "output": "ba"},
            "generation",
            "Flip.\nab",
            ("ba",),
            ("ba",),
        ),
        (
            {"context": "Al ran.", "question": "Who?", "answer": "Al"},
            "generation",
            "Al ran.\nWho?",
            ("Al",),
            ("Al",),
        ),
        ({"id": 3, "text": "Some prose."}, "text", "", ("Some prose.",), ()),
    ],
)
def test_each_shape_is_detected(write, record, style, text, options, accepted):
    splits = read(write("b.jsonl", [record]))
    (found,) = splits.test
    assert (splits.style, found.text, found.options, found.accepted) == (
        style,
        text,
        options,
        accepted,
    )


@pytest.mark.parametrize(
    "text",
    [
        'question,answer\na,2.5\nb,"1,250"\nc,-4\n',
        "question,answer\na,2.50E+00\nb,1250.0\nc,−4\n",
        "question;answer\na;2,5\nb;1.250\nc;-4\n",
        "question;answer\na;2,5\nb;1\xa0250\nc;-4\n",
    ],
)
def test_numbers_read_alike_however_a_spreadsheet_saves_them(write, text):
    assert [q.accepted for q in read(write("b.csv", text)).test] == [("2.5",), ("1250",), ("-4",)]


def test_a_number_with_two_readings_is_refused(write):
    with pytest.raises(InputError, match=r'line 3: the answer "1,250" can be 1250 or 1\.25'):
        read(write("b.csv", "question;answer\na;2\nb;1,250\n"))


def test_fields_can_be_named(write):
    path = write("b.csv", "text,stem,yes,no,key\nignored,Sky?,blue,red,2\n")
    fields = {"question": "stem", "choices": "yes, no", "label": "key"}
    (found,) = read(path, fields=fields, label_format="number").test
    assert (found.text, found.options, found.label) == ("Sky?", ("blue", "red"), 1)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([SKY, GRASS | {"label": 2}], "line 2: the label 2.*out of range for the 2 choices"),
        ([SKY, GRASS | {"label": -1}], "line 2: the label -1"),
        ([SKY, GRASS | {"label": 0.5}], "line 2: the label 0.5"),
        ([SKY, GRASS, SKY | {"label": "B"}], "line 3: the label 'B', read as an index"),
        ([SKY, {"question": "?", "choices": ["a", "b"]}], 'line 2: the field "label" is missing'),
        ([{"question": "?", "label": 0}, SKY], 'line 1: the field "choices" is missing'),
        ([SKY, GRASS | {"question": " "}], 'line 2: the field "question" is missing or empty'),
        ([SKY, GRASS | {"choices": ["green"]}], "line 2: an item needs at least two choices"),
        ([SKY, GRASS | {"choices": ["green", ""]}], "line 2: .* in place of text"),
        ([{"good": "He runs."}], 'line 1: no field "bad"'),
        ([{"stem": "?", "key": 1}], "line 1: cannot tell .* stem, key"),
        ([{"question": "?", "picks": ["a", "b"], "answer": "a"}], "fields.choices=picks"),
        ([{"question": "?", "choices": ["1", "2", "3"], "label": "1"}], "index from 0 or the text"),
        ([SKY] * 40, "may count from 1"),
        ([], "has no items"),
    ],
)
def test_a_fault_names_its_line(write, records, message):
    with pytest.raises(InputError, match=message):
        read(write("b.jsonl", records))


def test_a_whole_number_in_json_is_an_index_even_among_numeric_choices(write):
    item = {"question": "1+1?", "choices": ["1", "2", "3"], "label": 1}
    assert read(write("b.jsonl", [item, GRASS])).test[0].label == 1


def test_a_misnamed_field_gets_the_nearest(write):
    with pytest.raises(InputError, match=r'no field "qestion".*Did you mean "question"'):
        read(write("b.jsonl", [SKY]), fields={"question": "qestion"})


@pytest.mark.parametrize(
    ("name", "style", "items"),
    [("arc_easy", "choice", 2376), ("blimp", "choice", 6700), ("gsm8k", "generation", 1319)],
)
def test_real_benchmarks_need_no_settings(shared, name, style, items):
    splits = read(str(shared / "data" / "benchmarks" / f"{name}_test.jsonl.gz"))
    assert (splits.style, len(splits.test)) == (style, items)


def test_an_item_that_has_the_names_of_columns_is_no_header(write):
    quiz = "question,A,B,answer\nRed?,red,dog,A\nNot evil?,good,bad,A\nKind?,text,kind,B\n"
    assert [q.text for q in read(write("b.csv", quiz)).test] == ["Red?", "Not evil?", "Kind?"]


def test_labels_count_from_one_only_where_the_whole_file_says_so(write, capsys):
    def quiz(*labels):
        return write("b.csv", "question,A,B,C,answer\n" + "".join(f"?,x,y,z,{n}\n" for n in labels))

    assert [q.label for q in read(quiz(1, 3, 2, 3)).test] == [0, 2, 1, 2]
    assert "numbers from 1" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"may count from 1\. Set label_format"):
        read(quiz(1, 2, 2))
    with pytest.raises(InputError, match="out of range"):
        read(quiz(0, 3, 3))
    for items in ([SKY], [SKY, SKY]):
        with pytest.raises(InputError, match="may count from 1"):
            read(path := write("b.jsonl", items))
        for stated, index in {"index": 1, "number": 0}.items():
            assert {q.label for q in read(path, label_format=stated).test} == {index}


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("question,answer_a,answer_b,answer\n?,red,dog,A", "fields.choices=answer_a,answer_b"),
        ('question,picks,answer\n?,"[""red"",""dog""]",A', "fields.choices=picks"),
        ("question,picks,answer\n?,red|dog,dog", "fields.choices=picks"),
        ("question,first,second,answer\n?,red,dog,B", "fields.choices=first,second"),
        ("question,one,two,answer\n?,red,dog,red\n!,red,dog,dog", "fields.choices=one,two"),
        ("question,distractor1,answer\n?,red,dog", "distractor1 may hold choices"),
        ("question,A,B,D,answer\n?,red,dog,cup,A", "fields.choices=a,b,d"),
        ("story,question,answer\nAl ran.,Who?,Al", "fields.context=story"),
        ("context,good,bad\nAl ran.,He did.,He do.", '"context" looks like part'),
        ("question,text\nWho?,Al ran.", '"question" looks like part'),
        ("question,A,B,label,answer\n?,x,y,0,B\n!,x,y,1,B", "Name the right one with fields.label"),
    ],
)
def test_an_unused_column_that_looks_like_part_of_the_item_is_refused(write, text, remedy):
    with pytest.raises(InputError, match=remedy):
        read(write("b.csv", text))


def test_other_unused_columns_are_named_and_a_named_role_settles_the_doubt(write, capsys):
    path = write("b.csv", "id,story,question,answer,year\n1,Al ran.,Who?,Al,1990\n")
    assert read(path, fields={"question": "question"}).test[0].text == "Who?"
    assert "question=question, answer=answer. Not used: id, story, year" in capsys.readouterr().err
    assert read(path, template="{story} {question}").style == "generation"


def test_a_worked_answer_gives_its_box_and_an_interval_is_one_answer(write):
    rows = 'problem,solution\n?,So $\\boxed{\\frac{1}{2}}$.\n!,"[1, 2]"\n'
    assert [q.accepted for q in read(write("b.csv", rows)).test] == [
        ("\\frac{1}{2}",),
        ("[1, 2]",),
    ]


WORDS = st.text("ab '\",|[\\é\n", min_size=1, max_size=30).map(lambda text: f"x{text}x")


@settings(max_examples=5)
@given(st.lists(st.lists(WORDS, min_size=2, max_size=6), min_size=1, max_size=3))
def test_the_same_items_read_alike_in_every_format_that_datasets_saves(tmp_path_factory, lists):
    from datasets import Dataset

    folder, marks = tmp_path_factory.mktemp("saved"), list("ABCDEF")
    shapes = [
        [{"answers": each} for each in lists],
        [{"answers": {"text": each, "answer_start": [1] * len(each)}} for each in lists],
        [{"choices": each, "label": 0} for each in lists],
        [{"choices": {"text": c, "label": marks[: len(c)]}, "answerKey": "B"} for c in lists],
    ]
    for rows in shapes:
        data = Dataset.from_list([{"question": "Which?"} | row for row in rows])
        data.to_json(folder / "a.jsonl"), data.to_parquet(folder / "a.parquet")
        data.to_csv(folder / "a.csv"), data.to_csv(folder / "a.tsv", sep="\t")
        data.save_to_disk(folder / "a")
        for name in ("a.jsonl", "a.parquet", "a.csv", "a.tsv", "a"):
            assert [list(q.accepted or q.options) for q in read(folder / name).test] == lists


def test_a_spreadsheet_s_total_is_no_item_and_its_error_is_named(write, capsys):
    splits = read(write("b.csv", "question,answer\na,2\nb,#DIV/0!\nTotal,2\n"))
    assert [q.text for q in splits.test] == ["a", "b"]
    assert 'line 3: among numbers, the answer "#DIV/0!"' in capsys.readouterr().err


def test_a_file_in_another_encoding_is_read_once_that_is_named(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("question,answer\nKde?,ve městě\n".encode("cp1250"))
    with pytest.raises(InputError, match=r"line 2: .* key encoding=NAME"):
        read(path)
    assert read(path, encoding="cp1250").test[0].accepted == ("ve městě",)


@pytest.mark.parametrize(
    ("record", "key", "value"),
    [
        (SKY, "max_new_tokens", 8),
        (SKY, "extract", "(.)"),
        (SKY | {"why": "light"}, "fields", {"choices": "choices", "final": "why"}),
        ({"question": "Sky?", "answer": "blue"}, "label_format", "index"),
        ({"question": "Sky?", "answer": "blue"}, "temperature", 0.3),
        ({"text": "The sky."}, "rewordings", ("{question}",)),
    ],
)
def test_a_key_that_these_items_have_no_use_for_is_refused(write, record, key, value):
    with pytest.raises(InputError, match=f"{key}.* does nothing"):
        read(write("a.jsonl", [record]), **{key: value})
