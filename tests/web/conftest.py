import re
from contextlib import ExitStack

import pytest
from starlette.testclient import TestClient

from cronfan_tools.web import create_app
from cronfan_tools.web.server import Server
from tests.servers import find_program


class Visitor(TestClient):
    """Sends forms as the dashboard's own pages do."""

    def __init__(self, asgi, **options):
        super().__init__(asgi, base_url="http://127.0.0.1", **options)

    def submit(self, url, **fields):
        return self.post(url, data={"csrf": self.cookies["cronfan_csrf"], **fields})


def visitor_of(app, **options):
    visitor = Visitor(create_app(app, public=True, **options))
    visitor.get("/nowhere")
    return visitor


def text_of(response):
    return " ".join(re.sub(r"<[^>]*>", " ", response.text).split())


def act(page, link, button):
    """Open an action's preview, and confirm it."""
    page.get_by_role("link", name=f"{link}…", exact=True).first.click()
    page.get_by_role("button", name=button, exact=True).click()
    page.get_by_role("status").first.wait_for()


@pytest.fixture
def open_page(serve, new_page):
    """Gives a browser at a path of an app's dashboard. It is signed in, and its `goto` takes paths."""

    def create(app, path="/", **options):
        page = new_page(base_url=serve(app, "sesame"), **options)
        page.request.get("/sign-in?token=sesame", max_redirects=0)
        page.goto(path)
        return page

    return create


@pytest.fixture
def serve():
    """Serves an app's dashboard on a thread, and gives its address."""
    with ExitStack() as stack:

        def start(app, token):
            server = Server(app, "127.0.0.1", 0, token, False, [])
            stack.callback(server.start().join)
            stack.callback(server.stop)
            return server.url

        yield start


# Playwright keeps an event loop running on this thread, which other modules' tests must not find.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = find_program("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def new_page(browser):
    with ExitStack() as stack:

        def create(**options):
            context = stack.enter_context(browser.new_context(**options))
            context.set_default_timeout(30_000)
            return context.new_page()

        yield create
