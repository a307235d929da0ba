"""Every relative link, image and anchor in the Markdown documentation resolves."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
INDEX = ROOT / "docs/README.md"
MANUAL_PAGES = sorted(ROOT.glob("docs/*.md"))


@cache
def render_html(page):
    return MarkdownIt().enable("table").render(page.read_text())


def find_relative_urls(page):
    urls = map(urlsplit, re.findall(r'\b(?:href|src|srcset)="([^"]+)"', render_html(page)))
    return [url for url in urls if not url.scheme]


def find_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"<h\d>(.*?)</h\d>", render_html(page))
    return {re.sub(r"<.*?>|&\w+;|[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def is_resolvable(page, url):
    target = page.parent / url.path if url.path else page
    return target.exists() and (not url.fragment or url.fragment in find_anchors(target))


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL_PAGES], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_resolve(page):
    assert [url.geturl() for url in find_relative_urls(page) if not is_resolvable(page, url)] == []


def test_index_links_to_every_page():
    linked_paths = {url.path for url in find_relative_urls(INDEX)}
    assert {page.name for page in MANUAL_PAGES if page != INDEX} - linked_paths == set()
