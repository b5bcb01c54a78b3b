import pytest

from tests.support import previous_release
from tests.upgrading.releases import Release


@pytest.fixture
def releases(new_system):
    """Gives a System whose tables the previous release has made, that release, and this one."""

    def create(setup, old_code, new_code=None):
        system = new_system(setup, lease_seconds=None)
        old = Release(system, "old", old_code, {"PYTHONPATH": previous_release.python_path()})
        new = Release(system, "new", new_code or old_code, {})
        assert old.run("migrate") == "Migrated to revision 0001.\n"
        system.sql("CREATE TABLE effects (job varchar(40), period varchar(40), item varchar(40), pid integer)")
        return system, old, new

    return create
