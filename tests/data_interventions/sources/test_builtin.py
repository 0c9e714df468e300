from data_interventions.sources import builtin


def test_the_built_in_speeches_are_read_whole_with_their_eras():
    paths = builtin.sotu_files()
    first, last = builtin.sotu_records([paths[0], paths[-1]])
    assert len(paths) == 249
    assert first.fields["text"] == paths[0].read_text(encoding="utf-8").strip()
    assert (first.fields["domain"], last.fields["domain"]) == ("1790-1860", "1969-")
