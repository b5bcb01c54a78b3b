"""The inbox, with real clients and a leader that dies."""

from urllib.parse import urlsplit
from uuid import uuid4

import psycopg
import pytest

from tests.docs.pages import ROOT, blocks
from tests.servers import find_program
from tests.shipping.programs import run

PAGE = ROOT / "docs/other-languages.md"
JOBS = """
@app.job("export")
def export(ctx, order: dict[str, int]):
    note("exported", key=ctx.key, order=order)
"""


def test_psql_and_php_enqueue_with_only_the_documented_grant(new_system, tmp_path):
    enqueue_with_psql_and_php(PAGE, new_system, tmp_path)


def enqueue_with_psql_and_php(page, new_system, tmp_path):
    system, role = new_system("postgres"), f"shop_{uuid4().hex}"
    system.deploy(JOBS)
    url, (insert, grant), (script,) = system.settings["database_url"], blocks(page, "sql"), blocks(page, "php")
    system.sql(f"CREATE ROLE {role}")
    system.sql(grant.text.replace("shop", role))
    system.sql("CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY)")
    system.sql(f"GRANT INSERT, SELECT ON orders TO {role}")
    system.start("dev", "--no-web")

    for key, ending in (("4710", "ROLLBACK"), ("4711", "COMMIT")):
        commands = f"SET ROLE {role}; BEGIN; {insert.text.replace('4711', key)} {ending}"
        run(find_program("psql"), "--set=ON_ERROR_STOP=1", "--command", commands, url)
    parts = urlsplit(url)
    dsn = f"pgsql:host={parts.hostname};port={parts.port};dbname={parts.path[1:]};user={parts.username}"
    dsn += f";password={parts.password or ''};options=-crole={role}" if parts.password else f";options=-crole={role}"
    for text in (script.text.replace("commit()", "rollBack()"), script.text):
        (tmp_path / "order.php").write_text(text)
        run(find_program("php"), tmp_path / "order.php", env={"SHOP_DSN": dsn})

    system.wait_for_count("export", "done", 2)
    assert {each["key"]: each["order"] for each in system.notes()} == {"4711": {"id": 4711}, "2": {"id": 2}}
    assert system.sql("SELECT count(*) FROM cronfan_items") == [(2,)]


@pytest.mark.long
def test_a_hundred_thousand_rows_become_as_many_items_across_a_leaders_death(new_system):
    system = new_system("postgres")
    system.deploy(JOBS)
    system.start("scheduler"), system.start("scheduler")
    leader, url = system.wait_for(system.leader), system.settings["database_url"]
    # Without keys, a row that was used twice would make two items.
    rows = "INSERT INTO cronfan_inbox (job, payload) SELECT 'export', n FROM generate_series(%s::int, %s::int) AS n"
    with psycopg.connect(url) as slow, psycopg.connect(url) as quick:
        slow.execute(rows, (1, 30_000))
        quick.execute("INSERT INTO cronfan_inbox (job, payload) VALUES ('export', 'not json'), ('gone', '1')")
        quick.execute(rows, (30_001, 100_000))
        quick.commit()
        system.wait_for(lambda: system.count("export", "queued") > 10_000, every=0.01)
        leader.kill()
        assert system.count("export", "queued") < 70_000
        system.wait_for_count("export", "queued", 70_000)
    system.wait_for(lambda: system.sql("SELECT count(*) FROM cronfan_inbox") == [(2,)])

    assert system.sql("SELECT count(*), count(DISTINCT payload) FROM cronfan_items") == [(100_000, 100_000)]
    assert "rejected_input" in system.problems()
    assert [row["job"] for row in system.json("inbox")] == ["gone", "export"]
    assert "not JSON" in " ".join(system.command("inbox", env={"COLUMNS": "200"}).stdout.split())
    assert system.command("inbox", "--discard").returncode == 2
    assert system.json("inbox", "--discard", "--all")["rows"] == 2
    assert "rejected_input" not in system.problems()
