"""The manual's links lead somewhere."""

import re
from pathlib import Path

import pipeline

PROJECT = Path(pipeline.__file__).parent.parent
PAGES = sorted(PROJECT.glob("docs/*.md"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [PROJECT / "README.md", *PROJECT.glob("docs/**/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (PROJECT / "README.md").read_text()
    pages = [page.relative_to(PROJECT) for page in PAGES]
    assert [page for page in pages if f"({page})" not in readme] == []
