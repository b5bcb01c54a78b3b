"""What a closed database leaves behind."""

import gc
import weakref

from sqlalchemy import text


def test_a_closed_database_lets_go_of_its_compiled_statements(new_database, open_database):
    database = open_database(new_database("postgres"), migrate=True)
    with database.engine().connect() as connection:
        compiled = weakref.ref(connection.execute(text("SELECT 1")).context.compiled)
    gc.collect()
    assert compiled() is not None

    database.close()
    gc.collect()

    assert compiled() is None
