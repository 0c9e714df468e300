import pandas as pd

from diagnostics.runs.csv_files import read_csv, write_frame


def test_our_own_tables_hold_no_formula_and_read_back(tmp_path):
    names = ["=1+1", "+x", "-x", "@x", "NA", "007", "a,b"]
    table = pd.DataFrame({"condition": names, "=value": -0.1 - 0.2})
    write_frame(table, tmp_path / "t.csv")
    lines = (tmp_path / "t.csv").read_text().splitlines()
    assert lines[:2] == ["condition,'=value", "'=1+1,-0.30000000000000004"]
    assert not any(line.startswith(tuple("=+-@")) for line in lines)
    assert read_csv(tmp_path / "t.csv").to_numpy().tolist() == table.to_numpy().tolist()
