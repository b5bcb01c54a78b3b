"""The life of a dead letter, as the management UI shows it."""

import json
import shlex

import pytest

from tests.faults.ledger import starts, written_keys
from tests.faults.setups import BOTH_BROKERS
from tests.faults.vhost import DEAD
from tests.support.setups import setups

BILLING = """
@app.job("bill", retry=Retry(attempts=3, delay=0.05))
def bill(ctx, customer: dict):
    with noted(ctx):
        write(ctx)
        if customer["name"] == "Dvořák" and not flag("fixed"):
            raise ValueError("the card was declined")

@bill.items
def customers(scan):
    return [Item(1, {"name": "Smith"}), Item(2, {"name": "Dvořák"})]
"""


def fail_a_run(deploy, setup):
    system, jobs = deploy(setup, BILLING)
    system.start("scheduler")
    system.start("worker")
    jobs["bill"].run("march")
    system.wait_for(lambda: system.runs("bill")[0].state == "failed", every=0.2)
    return system


@setups("postgres+rabbitmq", also=[*BOTH_BROKERS, "mysql+rabbitmq", "mariadb+rabbitmq"])
@pytest.mark.smoke
def test_a_dead_letter_explains_itself_and_goes_after_the_retry_that_it_names(deploy, vhost_of, setup):
    system = fail_a_run(deploy, setup)
    vhost = vhost_of(system, setup)
    system.wait_for(lambda: vhost.depth(DEAD) and vhost.held(DEAD) == 1, every=0.5)

    letter = json.loads(vhost.peek(DEAD, 1)[0])
    assert [note["attempt"] for note in starts(system, "bill", "2")] == [1, 2, 3]
    assert written_keys(system, "bill") == ["1"]
    assert (letter["job"], letter["period"], letter["key"], letter["attempts"]) == ("bill", "march", "2", 3)
    assert (letter["payload"], letter["error"]) == ({"name": "Dvořák"}, "ValueError: the card was declined")
    assert "in bill" in letter["traceback"]

    system.set_flag("fixed")
    program, *arguments = shlex.split(letter["retry"])
    retried = system.command(*arguments)

    assert (program, retried.returncode) == ("cronfan", 0), retried.stderr
    system.wait_for(lambda: system.runs("bill")[0].state == "succeeded", every=0.2)
    assert written_keys(system, "bill") == ["1", "2"]
    system.wait_for(lambda: vhost.held(DEAD) == 0, every=0.5)


@pytest.mark.long
@setups("sqlite+rabbitmq", "sqlite+rabbitmq-3.10", also=[])
def test_a_dead_letter_survives_thirty_peeks(deploy, vhost_of, setup):
    system = fail_a_run(deploy, setup)
    vhost = vhost_of(system, setup)
    vhost.wait_for_depth(DEAD, 1)
    # A scheduler would publish a dropped letter again, and so hide the loss.
    assert system.services[0].stop() == 0

    seen = {vhost.peek(DEAD, 1)[0] for _ in range(31)}

    assert [json.loads(body)["key"] for body in seen] == ["2"]
