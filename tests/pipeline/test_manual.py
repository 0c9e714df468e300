"""The manual's commands work, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import pipeline

PROJECT = Path(pipeline.__file__).parent.parent
PAGES = sorted(PROJECT.glob("docs/*.md"))


def commands(page):
    """Blocks marked `sh` run anywhere; those marked `console` need a GPU or the reader's files."""
    return re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.long
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda p: p.stem)
def test_the_commands_of_a_page_run_in_a_smoke_study(page, finished):
    finished.env["HF_HUB_OFFLINE"] = "0"
    output = finished.run("bash", "-euxo", "pipefail", "-c", "".join(commands(page)))
    assert "Traceback" not in output


def test_every_link_leads_to_a_file_and_the_readme_lists_every_page():
    for page in [PROJECT / "README.md", *PROJECT.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    readme = (PROJECT / "README.md").read_text()
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in readme] == []
