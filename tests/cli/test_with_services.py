"""Waiting for a run, and reading what went wrong in it, when keys, payloads and errors are hostile to a terminal."""

import shlex
from functools import partial

from cronfan.broker.messages import retry_command

NASTY = "[bold red]x[/] [/oops] :smile: \x1b]0;title\x07\x9b2J $(id) <b>"
SHOWN = r"[bold red]x[/] [/oops] :smile: \x1b]0;title\x07\x9b2J $(id) <b>"
JOBS = f"""
@app.job("work", retry=Retry(attempts=2, delay=0))
def work(ctx, payload):
    if ctx.key != "fine" and not flag("fixed"):
        raise ValueError(payload)

@work.items
def source(scan):
    return [Item("fine"), Item({NASTY!r}, {NASTY!r})]

app.command("shell", "echo went wrong; exit 3", retry=Retry(attempts=1))
"""


def test_a_failed_run_is_explained_as_text_and_then_retried(new_system, cronfan):
    system = new_system(lease_seconds=None)
    system.deploy(JOBS)
    system.start("scheduler")
    system.start("worker")
    system.wait_for(system.leader, 120)
    cronfan = partial(cronfan, database_url=system.settings["database_url"])

    failed = cronfan("run", "work", "--period", "[/p]", "--wait", "--json")
    assert (failed.code, failed.json["state"], failed.json["counts"]["dead"]) == (1, "failed", 1)

    listing, full = cronfan("items", "work", "--error", "valueerror").out, cronfan("items", "work", "--key", NASTY).out
    as_json = cronfan("items", "work", "--key", NASTY, "--json")
    assert listing.count(SHOWN) == 2 and "[/p]" in cronfan("runs", "work").out
    assert "Attempt 2: failed" in full and "raise ValueError(payload)" in full and f"ValueError: {SHOWN}" in full
    assert not {"\x1b", "\x07", "\x9b"} & set(listing + full + as_json.out)
    [item] = as_json.json
    assert (item["key"], item["payload"], item["attempts"], len(item["history"])) == (NASTY, NASTY, 2, 2)

    assert cronfan("run", "shell", "--wait").code == 1
    assert "exit code 3" in (said := cronfan("items", "shell", "--attempts").out) and "      went wrong" in said

    system.set_flag("fixed")
    [dead] = system.items("work", "dead")
    assert "Retrying 1 dead item" in cronfan(*shlex.split(retry_command(dead))[1:]).out
    assert cronfan("run", "work", "--period", "[/p]", "--wait").code == 0
