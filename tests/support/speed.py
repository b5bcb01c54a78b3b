"""A pytest plugin that spares the test process work which a service does only once."""

import gc

import pytest
from sqlalchemy import Engine
from sqlalchemy.util import LRUCache


class _SharedStatements:
    """Every test has engines of its own, each of which would compile all of cronfan's statements again."""

    def __init__(self):
        self._compiled = LRUCache(20_000)

    def get(self, key):
        return self._compiled.get(self._for_any_engine(key))

    def __setitem__(self, key, compiled):
        self._compiled[self._for_any_engine(key)] = compiled

    def clear(self):
        """A database that closes leaves them to the others."""

    @staticmethod
    def _for_any_engine(key):
        dialect, *statement = key
        return type(dialect), dialect.server_version_info, dialect.paramstyle, *statement


_SHARED = _SharedStatements()


@pytest.fixture(autouse=True)
def _share_compiled_statements(request, monkeypatch):
    """But for the tests of the engines themselves."""
    create = Engine.__init__

    def create_and_share(engine, *arguments, **options):
        create(engine, *arguments, **options)
        engine._compiled_cache = _SHARED

    if request.path.parent.name != "connections":
        monkeypatch.setattr(Engine, "__init__", create_and_share)


def pytest_collection_finish():
    """The garbage collector would otherwise walk through all modules and tests again and again."""
    gc.freeze()
    gc.set_threshold(20_000)
