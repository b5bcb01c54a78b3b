import pytest

from tests.support import released
from tests.upgrading.releases import Release


@pytest.fixture
def releases(new_system):
    """Gives a System whose tables the release of an older format has made, that release, and this one."""

    def create(setup, code, format_number=2):
        system = new_system(setup)
        old = Release(system, "old", code, {"PYTHONPATH": released.python_path(format_number)})
        assert old.run("migrate") == f"Migrated to revision {format_number:04}.\n"
        system.sql("CREATE TABLE effects (job varchar(40), period varchar(40), item varchar(40), pid integer)")
        return system, old, Release(system, "new", code, {})

    return create
