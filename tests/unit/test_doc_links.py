"""The links between the README and the pages of the manual."""

import functools
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
INDEX = ROOT / "docs/README.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@functools.cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors(page):
    """Names the page's headings as GitHub does."""
    seen = Counter()
    for before, token in zip(tokens(page), tokens(page)[1:], strict=False):
        if before.type == "heading_open":
            words = "".join(child.content for child in token.children)
            name = re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


def links(page):
    """Yields each relative link or image as it is written, with its file and its anchor."""
    for token in tokens(page):
        for part in token.children or [token]:
            written = [part.attrs[key] for key in ("href", "src") if key in part.attrs]
            if part.type.startswith("html"):
                written += re.findall(r'(?:href|src)="([^"]+)"', part.content)
            for link in written:
                url = urlsplit(link)
                if not url.scheme:
                    file = (page.parent / unquote(url.path)).resolve() if url.path else page
                    yield link, file, unquote(url.fragment)


def broken_links(page):
    return [
        link
        for link, file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def test_each_relative_link_and_anchor_resolves():
    assert INDEX in PAGES
    assert [f"{page.relative_to(ROOT)}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_the_index_lists_every_page():
    listed = {file for _, file, _ in links(INDEX)}

    assert {page.resolve() for page in PAGES} - listed == {(ROOT / "README.md").resolve(), INDEX.resolve()}


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `status --json`\n\n[a](#status---json) [b](page.md#status) [c](gone.md) `[d](code.md)`\n\n"
        '<img src="gone.png">\n'
    )

    assert broken_links(page) == ["page.md#status", "gone.md", "gone.png"]
