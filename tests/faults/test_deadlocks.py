"""A worker's own transaction as the victim of a deadlock."""

import pytest

from tests.faults.ledger import PLAIN_WORK, enqueue, once_each, started_keys

# A rollback does not turn a sequence back, so the server refuses only the first two tries.
DEADLOCK_TWICE = """
CREATE FUNCTION deadlock_twice() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF nextval('tries') <= 2 THEN
        RAISE deadlock_detected;
    END IF;
    RETURN NEW;
END $$"""


@pytest.mark.parametrize(("setup", "state"), [("postgres+rabbitmq", "running"), ("postgres", "done")])
def test_a_deadlocked_claim_or_completion_is_repeated_and_is_no_error(deploy, setup, state):
    system, jobs = deploy(setup, PLAIN_WORK)
    enqueue(jobs["work"], range(10))
    system.sql("CREATE SEQUENCE tries")
    system.sql(DEADLOCK_TWICE)
    system.sql(
        "CREATE TRIGGER deadlock BEFORE UPDATE ON cronfan_items FOR EACH ROW "
        f"WHEN (NEW.state = '{state}') EXECUTE FUNCTION deadlock_twice()"
    )

    system.start("scheduler")
    worker = system.start("worker")

    system.wait_for_count("work", "done", 10)
    assert system.sql("SELECT last_value FROM tries") == [(12,)]
    assert started_keys(system, "work") == once_each(range(10))
    assert '"level": "error"' not in worker.log
