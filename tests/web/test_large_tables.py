"""Pages over 10,000 and 1,000,000 items on PostgreSQL. A page must not take time in proportion to the items."""

import statistics
import time

import httpx
import pytest
from sqlalchemy import text

from tests.connections.kit import apps_engine
from tests.servers import free_port
from tests.servers.ports import is_listening
from tests.support.system import System
from tests.support.waiting import wait_for

PAGES = {
    "overview": "/",
    "job": "/jobs/invoices",
    "run": "/jobs/invoices/run?period=big",
    "items": "/jobs/invoices/items",
    # This item is in the same state at both sizes.
    "item": "/items/1711",
    "search": "/search?key=1711",
    "dead": "/dead",
    "metrics": "/metrics",
}
# Reading all of a million items makes a page over ten times slower. Load on the machine explains far less.
MOST_SLOWDOWN = 3
# Each shape is the state of item n, and the state of its run.
SHAPES = {
    "finished": ("CASE WHEN n <= 100 THEN 'dead' ELSE 'done' END", "failed"),
    "in progress": ("CASE WHEN n <= 100 THEN 'dead' WHEN n <= :size / 4 THEN 'done' ELSE 'queued' END", "running"),
    "dead": ("'dead'", "failed"),
}
ITEMS = """
INSERT INTO cronfan_items (run_id, job, key, state, payload, last_error, created_at, due_at, finished_at)
SELECT 1, 'invoices', n::text, state, '{}', CASE WHEN state = 'dead' THEN 'Error ' || mod(n, 5) END,
       now(), now(), CASE WHEN state <> 'queued' THEN now() END
FROM (SELECT n, STATE AS state FROM generate_series(1, :size) n) numbered
"""
START = "UPDATE cronfan_runs SET state = :state, fanned_out = true, started_at = now()"
SETTLE = """
UPDATE cronfan_runs SET phase = 'closed', finished_at = now(), counts =
    (SELECT json_object_agg(state, n)::text FROM (SELECT state, count(*) n FROM cronfan_items GROUP BY state) counted)
"""


def load(system, shape, size):
    state, run_state = SHAPES[shape]
    jobs = system.deploy('for name in ("invoices", "a", "b", "c", "d"): app.job(name)(lambda ctx: None)')
    for job in jobs.values():
        job.run("big")
    # Not through cronfan's connections, whose deadline a busy machine misses with a million rows.
    with apps_engine(system.settings["database_url"], isolation_level="AUTOCOMMIT").connect() as connection:
        connection.execute(text(ITEMS.replace("STATE", state)), {"size": size})
        connection.execute(text(START), {"state": run_state})
        if run_state != "running":
            connection.execute(text(SETTLE))
        connection.execute(text("VACUUM ANALYZE cronfan_items"))
    port = free_port()
    system.start("web", "--port", str(port), web_token="sesame")
    system.wait_for(lambda: is_listening(port))
    bearer = {"Authorization": "Bearer sesame"}
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=bearer, timeout=120, trust_env=False)


def reload(client, path):
    began = time.perf_counter()
    response = client.get(path)
    assert response.status_code == 200
    assert response.text.count("<tr>") <= 26
    return (time.perf_counter() - began) * 1000


def first_load(client, path):
    """Any action drops the kept answers, also one that finds nothing to change."""
    client.post("/jobs/invoices/retry?item=0", data={"csrf": client.cookies["cronfan_csrf"]})
    taken = reload(client, path)
    # The counting that this load set off must not weigh on the next one.
    wait_for(lambda: "data-counting" not in client.get(path).text + client.get("/").text, 120)
    return taken


def medians(measure, clients, path, times):
    """In turns, so that both sizes meet the same load on the machine."""
    pairs = [[measure(client, path) for client in clients] for _ in range(times)]
    return tuple(map(statistics.median, zip(*pairs, strict=True)))


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("shape", SHAPES)
def test_pages_stay_paged(shape, new_database, tmp_path_factory, capsys):
    small, large = (System(tmp_path_factory.mktemp("system"), new_database("postgres")) for _ in range(2))
    with small, large, load(small, shape, 10_000) as few, load(large, shape, 1_000_000) as many:
        wait_for(lambda: "of 1,000,000 done" in many.get(PAGES["run"]).text, 120)
        few.get("/")
        times = {
            (name, measure.__name__): medians(measure, (few, many), path, 9)
            for name, path in PAGES.items()
            for measure in (first_load, reload)
        }
    with capsys.disabled():
        print(f"\n{shape}: median ms at 10,000 items, and at 1,000,000")
        for (name, load_kind), (at_few, at_many) in times.items():
            print(f"{name:10}{load_kind:12}{at_few:8.1f}{at_many:8.1f}")
    assert {
        page: (at_few, at_many) for page, (at_few, at_many) in times.items() if at_many > MOST_SLOWDOWN * at_few
    } == {}
