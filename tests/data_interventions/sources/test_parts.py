import pytest

from data_interventions.config import Source
from data_interventions.sources.files import Files
from data_interventions.sources.parts import content_fingerprint
from shadows_core.errors import InputError


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Source(kind="files"), "source.paths is empty"),
        (Source(kind="sotu", paths=("a.jsonl",)), "would not be read. Add source=files"),
        (Source(kind="hub"), "source.name is not set"),
        (Source(name="someone/texts", revision="main"), "source.revision must pin"),
    ],
)
def test_a_source_that_cannot_be_read_as_meant_is_refused(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        content_fingerprint(source, Files(tmp_path), "source")
