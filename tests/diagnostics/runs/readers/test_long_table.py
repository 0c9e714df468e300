import json

import pytest

from diagnostics.runs.readers.long_table import read_long_tables
from shadows_core.errors import InputError

HEADER = "condition,seed,step,metric,value\n"
ROWS = [["NA", 0, 2000, "acc", 0.607], ["café", 0, 2000, "acc", -1234.5]]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", name="t.csv", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_long_tables([tmp_path / name], **options)

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "NA,0,2000,acc,0.607\ncafé,0,2000,acc,-1234.5\n", "utf-8"),
        (HEADER + 'NA,0.0,"2,000",acc,60.7%\n café ,0,2e3,acc,"−123,450%"\n', "utf-8-sig"),
        (
            "Results\r\n\r\nCondition;SEED;Step; Metric ;Value;Note\r\n"
            "NA;0;2.000;acc;0,607;\r\n;;;;;\r\ncafé;0;2 000;acc;-1.234,5;x\r\n",
            "utf-32",
        ),
        (
            "value\tmetric\tstep\tseed\tcondition\n"
            "0,607\tacc\t2000\t0\tNA\n-1234,5\tacc\t2000,0\t0\tcafé\n",
            "utf-16",
        ),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text, encoding):
    assert read(text, encoding).measurements.iloc[:, :5].to_numpy().tolist() == ROWS


def test_names_that_look_the_same_are_one_condition(read):
    table = read(HEADER + "café,0,1,m,1\ncafe\u0301,1,1,m,1\n\x1b[32mcafé\x1b[0m,2,1,m,1\n")
    assert set(table.measurements["condition"]) == {"café"}


def test_json_lines_read_like_csv(read):
    names = HEADER.title().strip().split(",")
    text = "\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in ROWS)
    assert read(text, name="t.jsonl").measurements.iloc[:, :5].to_numpy().tolist() == ROWS


def test_an_ambiguous_number_is_refused_until_the_mark_is_given(read):
    text = "condition;seed;step;metric;value\na;0;1;m;1.234\n"
    with pytest.raises(InputError, match=r"line 2.*1\.234 or 1234.*--decimal"):
        read(text)
    assert [read(text, decimal=m).measurements["value"][0] for m in ".,"] == [1.234, 1234]


def test_rows_without_a_value_are_counted(read):
    table = read(HEADER + "a,0,1,m,1\na,1,1,m,\na,2,1,m,#N/A\n")
    assert len(table.measurements) == 1
    assert [place[-6:] for place in table.without_value] == ["line 3", "line 4"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("condition,seeds,step,metric,value\na,0,1,m,1\n", 'no column "seed".*mean "seeds"'),
        (HEADER + "a,0,1,m,1\nb,0,1,m,1\na,0,1.0,m,1\n", "line 4 is a duplicate of .*line 2"),
        (HEADER + "a,0,1,m,high\n", 'line 2: the value "high" is no finite number'),
        (HEADER + "a,0,1,m,inf\n", "line 2: .*no finite number"),
        (HEADER + "a,0,1,m,1e300\n", "line 2: the value is beyond"),
        (HEADER + "a,0,1.5,m,1\n", "line 2: the step .*whole number"),
        (HEADER + "a,0,-1,m,1\n", "line 2: the step .*whole number"),
        (HEADER + ",0,1,m,1\n", "line 2: the condition is empty"),
        (HEADER + "a,0,1,m,0,5\n", "line 2.*6 cells"),
        (HEADER + "Base,0,1,m,1\nbase,1,1,m,1\n", 'line 3: the condition "base" is written "Base"'),
        (HEADER + "a,0,1,m,45%\nb,0,1,m,46\n", "line 3: other values of m have a % sign"),
        ("category," + HEADER + "x,a,0,1,m,1\ny,b,0,1,m,1\n", "line 3: m is in another category"),
        (HEADER + "".join(f"c{n},0,1,m,1\n" for n in range(101)), "up to 100 conditions"),
    ],
)
def test_bad_tables_are_refused_with_their_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_total_with_a_seed_is_no_condition_but_one_named_mean_may_be(tmp_path):
    def conditions(last):
        rows = f"condition,seed,step,metric,value\na,0,9,loss,2.25\nb,0,9,loss,2.75\n{last}\n"
        (tmp_path / "t.csv").write_text(rows)
        return read_long_tables([tmp_path / "t.csv"]).measurements["condition"].tolist()

    assert conditions("Total,0,18,loss,5") == ["a", "b"]
    assert conditions("mean,0,9,loss,2.41") == ["a", "b", "mean"]
    with pytest.raises(InputError, match=r"line 4: .* or the mean of the other rows"):
        conditions("Average,0,9,loss,2.5")


def test_one_run_under_two_seeds_is_refused_unless_it_may_be_a_tie(read):
    def table(loss):
        return HEADER + "".join(f"a,{s},{t},loss,{t}.{loss}\n" for s in (0, 1) for t in (1, 2))

    assert len(read(table("25")).measurements) == 4
    with pytest.raises(InputError, match="line 4: seed 1 of a has the very values of seed 0"):
        read(table("251873"))
