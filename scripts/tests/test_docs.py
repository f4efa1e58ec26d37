"""Every relative link in the manual leads to a file of the project, and to a heading there."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("terraform-provider/docs/**/*.md")),
]


def prose(page):
    """Without its blocks of code, whose comments look like headings."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub names them: a heading that comes again gets a number."""
    text = prose(page)
    found = set(re.findall(r'<a id="(.+?)"', text))
    for heading in re.findall(r"^#+ (.+)", text, flags=re.MULTILINE):
        plain = name = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while name in found:
            repeats += 1
            name = f"{plain}-{repeats}"
        found.add(name)
    return found


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [it for it in targets if "://" not in it]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def broken(page):
    return [it for it in links(page) if not resolves(page, it)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_resolve(page):
    assert broken(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A node's `life`\n## Limits\n## Limits\n```sh\n# comment\n```\n"
        "[a](#a-nodes-life) [b](page.md#limits-1) [c](https://example.org) `[d](code)`\n"
        "[`e`](gone.md) [f](page.md#comment) [g](#limits-2)\n"
    )
    assert broken(page) == ["gone.md", "page.md#comment", "#limits-2"]


def test_the_readme_leads_to_every_page():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        if (page := waiting.pop()) in PAGES and page not in reached:
            reached.add(page)
            waiting += [(page.parent / it.partition("#")[0]).resolve() for it in links(page)]
    assert set(ROOT.glob("docs/*.md")) - reached == set()
