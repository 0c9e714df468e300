import sys

import pandas as pd
import pytest

from pipeline.cli import main

TABLE = """\
Condition;Seed;Step;Metric;Value
base;0;10;latency;5,0
base;1;10;latency;6,0
base;2;10;latency;7,0
[bold]=slow;0;10;latency;7,0
[bold]=slow;1;10;latency;8,1
[bold]=slow;2;10;latency;8,9
=short;0;10;latency;5,2
=short;1;10;latency;
"""


@pytest.fixture
def shadows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, table=TABLE, status=0):
        (tmp_path / "t.csv").write_text(table)
        monkeypatch.setattr(sys, "argv", ["shadows", "compare", "--out", "out", *arguments])
        with pytest.raises(SystemExit) as end:
            main()
        output = "".join(capsys.readouterr())
        assert end.value.code == status, output
        return output

    return run


def test_a_spreadsheets_table_gives_verdicts_and_a_report(shadows, tmp_path):
    flags = ["--direction=latency=lower", "--tolerance=latency=0.5", "--effect=latency=0.52"]
    output = shadows("t.csv", "--control", "base", "--noise=equal", "--fixed-seeds", *flags)
    verdicts = pd.read_csv(tmp_path / "out/verdicts.csv", index_col="condition")
    assert verdicts["trend"].to_dict() == {
        "base": "Stable",
        "[bold]=slow": "Gap",
        "'=short": "Inconclusive",
    }
    assert verdicts["descriptive"].tolist() == [False, False, False]
    # The mean has to clear the tolerance 80% of the time: (0.8416 * 0.1 / 0.02)² = 17.7 seeds.
    assert pd.read_csv(tmp_path / "out/power.csv")["seeds_needed"][0] == 18
    page = (tmp_path / "out/report.html").read_text()
    for words in ("[bold]=slow", "=short", "t.csv line 9"):
        assert words in output
        assert words in page
    assert (tmp_path / "out/paper/findings.tex").exists()
    assert (tmp_path / "out/figures/contrast_at_checkpoint.svg").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--control", "bsae"], 'no condition "bsae". Did you mean "base"?'),
        (["--control", "base", "--primary", "latncy"], '--primary: there is no metric "latncy"'),
        (["--control", "base", "--direction", "latency=up"], "METRIC=higher or METRIC=lower"),
        (["--control", "base", "--tolerance", "latency=nan"], "METRIC=SIZE"),
        (["--control", "base", "--tolerance", "latency=-1"], "negative"),
        (["--control", "base", "--power", "80"], "at most 0.99"),
        (["--control", "base", "t.csv"], "line 2 is a duplicate"),
        (["--control", "base", "none.csv"], "none.csv does not exist"),
    ],
)
def test_bad_input_is_refused_and_nothing_written(shadows, tmp_path, flags, message):
    assert message in shadows("t.csv", *flags, status=2)
    assert not (tmp_path / "out").exists()


def test_runs_that_share_no_seed_are_refused(shadows):
    table = "condition,seed,step,metric,value\na,0,1,m,1\nb,1,1,m,2\n"
    assert "same seed" in shadows("t.csv", "--control", "a", table=table, status=2)


def test_an_input_is_never_overwritten(shadows, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/metrics.csv").write_text(TABLE)
    assert "overwritten" in shadows("out/metrics.csv", "--control", "base", status=2)
    assert (tmp_path / "out/metrics.csv").read_text() == TABLE
