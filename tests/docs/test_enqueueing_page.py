"""The route on the enqueueing page stores its item."""

from fastapi.testclient import TestClient
from sqlalchemy import NullPool, make_url
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from tests.docs.pages import ROOT, imported


def client_of(api, harness):
    url = make_url(harness.database.settings.database_url).set(drivername="sqlite+aiosqlite")
    api.state.sessions = async_sessionmaker(create_async_engine(url, poolclass=NullPool))
    return TestClient(api)


def test_fastapi_route_enqueues(cronfan_harness):
    with imported(ROOT / "docs/enqueueing.md") as page:
        harness = cronfan_harness(page.app)
        assert client_of(page.api, harness).put("/orders/7?version=2").status_code == 200
        assert [(item.key, item.payload) for item in harness.items(page.export)] == [("7-2", 2)]
