"""Relative links lead to files and headings that exist."""

import re
from urllib.parse import unquote, urlsplit

from tests.docs.pages import PAGES, prose


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r'\]\(([^)\s]+)|(?:src|href)="([^"]+)"', prose(page))
    return [link for link in (urlsplit(markdown or html) for markdown, html in found) if not link.scheme]


def resolves(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    return target.exists() and (not link.fragment or target.suffix != ".md" or link.fragment in anchors(target))


def test_relative_links_resolve():
    assert [(page.name, link.geturl()) for page in PAGES for link in links(page) if not resolves(page, link)] == []


def test_every_page_is_linked_from_another():
    linked = {(page.parent / link.path).resolve() for page in PAGES for link in links(page) if link.path}
    assert [page.name for page in PAGES if page.name != "README.md" and page.resolve() not in linked] == []
