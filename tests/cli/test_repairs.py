"""The commands that repair a pipeline, and those that tell its story. The test kit plays the services."""

import io
import sys
import types
from functools import partial

import pytest

from cronfan import App, Item, Reject, UsageError
from cronfan_tools.testing import Harness

MARCH = ("--period", "2025-03")


class Shop:
    """Bills a, b and c, then renders and mails each invoice, then sums up."""

    def __init__(self):
        self.customers, self.broken, self.calls = ["a", "b", "c"], set(), []
        self.while_billing = lambda: None
        self.app = app = App()

        monthly = {"schedule": "0 2 1 * *", "covers": "previous_month", "catch_up": "all", "start": "2025-04-01"}

        @app.job("bill", **monthly, result=True, keep=10**9)
        def bill(ctx, customer: str) -> int:
            self.while_billing()
            if customer in self.broken:
                raise Reject("no [red]tax\x1b[2J rate")
            self.calls.append(f"bill {customer}")
            return 100 + ctx.generation

        @bill.items
        def customers(scan):
            return [Item(name, name) for name in self.customers]

        @app.job("pdf", each=bill, keep=10**9)
        def pdf(ctx, cents: int):
            self.calls.append(f"pdf {ctx.key}")

        @app.job("mail", each=pdf, keep=10**9)
        def mail(ctx, cents: int):
            self.calls.append(f"mail {ctx.key}")

        @app.job("summary", after=mail, keep=10**9)
        def summary(ctx):
            self.calls.append(f"summary {sum(cents for _, cents in ctx.results(bill))}")

    def work(self):
        """What the handlers did for all that was due."""
        self.calls.clear()
        self.harness.drain()
        return sorted(self.calls)


@pytest.fixture
def shop(cronfan, monkeypatch):
    shop = Shop()
    monkeypatch.setitem(sys.modules, "month_end", types.SimpleNamespace(app=shop.app))
    shop.cronfan = partial(cronfan, app="month_end:app")
    with Harness(shop.app, now="2025-04-01T03:00Z") as shop.harness:
        yield shop


def keys(result):
    return sorted(item["key"] for item in result.json)


def test_every_repeated_key_is_retried_and_the_unmatched_are_named(shop):
    shop.broken = {"a", "b"}
    assert shop.work() == ["bill c", "mail c", "pdf c"]
    shop.broken = set()
    result = shop.cronfan("retry", "bill", "--key", "a", "--key", "b", "--key", "c", "--key", "x", "--json")
    assert (result.json["items"], result.json["unmatched"]) == (2, ["c", "x"])
    assert "2 keys matched no dead item: 'c', 'x'" in result.err
    assert shop.work() == ["bill a", "bill b", "mail a", "mail b", "pdf a", "pdf b", "summary 300"]


def test_a_line_that_is_a_key_is_neither_unquoted_nor_taken_for_a_header(shop, tmp_path):
    shop.customers = ["id", '"b"', "b", 'say "c", twice']
    shop.work()
    (tmp_path / "keys.csv").write_text('id\n"b"\n"say ""c"", twice"\n')
    assert keys(shop.cronfan("items", "bill", "--keys-from", "keys.csv", "--json")) == ['"b"', "id", 'say "c", twice']


def test_a_key_is_found_with_the_accents_and_spaces_of_another_program(shop, tmp_path):
    shop.customers = ["Zoë Li", "a\u00a0b", "a b"]
    shop.work()
    (tmp_path / "keys.txt").write_text("Zoe\u0308\u00a0Li\na\u00a0b\n")
    assert keys(shop.cronfan("items", "bill", "--keys-from", "keys.txt", "--json")) == ["Zoë Li", "a\u00a0b"]


@pytest.mark.parametrize("command", [["items"], ["retry"], ["cancel"], ["redo", *MARCH, "--followers", "all"]])
def test_a_list_of_which_nothing_matches_is_an_error(shop, tmp_path, command):
    shop.broken = {"a"}
    shop.work()
    for content, cause in [("x\ny\n", "'x', 'y'"), ("id;name\na;Ann\nb;Bo\n", "save the column of keys alone")]:
        (tmp_path / "keys.csv").write_text(content)
        result = shop.cronfan(command[0], "bill", *command[1:], "--keys-from", "keys.csv")
        assert result.code == 2 and "No key of --keys-from matches" in result.err and cause in result.err
    assert shop.work() == []


def test_redo_repeats_only_the_followers_that_are_named(shop):
    shop.work()
    redo = partial(shop.cronfan, "redo", "bill", "--period", "March 2025", "--key", "a", "--key", "b")
    refused = redo()
    assert refused.code == 2 and "--followers" in refused.err
    assert "--followers" in redo("--dry-run").out
    assert redo("--followers", "pdf", "--dry-run").out.splitlines() == [
        "Would redo 2 done items of bill for 2025-03, under new idempotency keys.",
        "  pdf: 2 items would be done again",
        "  mail: 2 items would not run again, and become stale",
        "  summary: its run would not run again, and become stale",
    ]
    assert shop.work() == shop.cronfan("audit", "--json").json == []

    assert redo("--followers", "pdf", "--json").json["followers"][1] == {"job": "mail", "effect": "stale", "items": 2}
    assert shop.work() == ["bill a", "bill b", "pdf a", "pdf b"]
    assert keys(shop.cronfan("items", "mail", "--stale", "--json")) == ["a", "b"]
    assert shop.cronfan("items", "mail").out.count("done, stale") == 2
    assert "succeeded, stale" in shop.cronfan("runs", "summary").out
    bills = {item["key"]: (item["generation"], item["result"]) for item in shop.cronfan("items", "bill", "--json").json}
    assert bills == {"a": (1, 101), "b": (1, 101), "c": (0, 100)}
    assert "Generation 1" in shop.cronfan("items", "bill", "--key", "a").out

    assert shop.cronfan("redo", "mail", "--stale", "--key", "a").code == 0
    assert shop.work() == ["mail a"]
    assert shop.cronfan("dismiss", "mail", *MARCH, "--json").json["dismissed"] == ["stale"]
    assert shop.cronfan("items", "mail", "--stale", "--json").json == []
    assert shop.cronfan("redo", "summary", *MARCH).code == 0
    assert shop.work() == ["summary 302"]
    assert not shop.cronfan("runs", "summary", "--json").json[0]["stale"]


def test_repeated_followers_add_up(shop):
    shop.work()
    shop.cronfan("redo", "bill", "--key", "a", "--followers", "pdf", "--followers", "mail, summary")
    assert shop.work() == ["bill a", "mail a", "pdf a", "summary 301"]


def test_a_late_customer_is_added_by_rescan_or_enqueue(shop):
    shop.work()
    shop.customers.append("d")
    assert "summary: its run would" in shop.cronfan("rescan", "bill", *MARCH, "--dry-run").out
    assert shop.work() == []
    assert shop.cronfan("rescan", "bill", *MARCH, "--json").json["periods"] == ["2025-03"]
    assert shop.work() == ["bill d", "mail d", "pdf d"]
    enqueue = partial(shop.cronfan, "enqueue", "bill", '"e"', "--period", "3/2025", "--key", "e", "--json")
    assert (enqueue().json["created"], enqueue().json["created"]) == (True, False)
    assert shop.work() == ["bill e", "mail e", "pdf e"]


def test_history_and_a_dismissed_failure(shop):
    shop.broken = {"a"}
    shop.work()
    shop.customers.remove("a")
    shop.harness.advance("2025-05-01T03:00Z")
    found = shop.cronfan("history", "bill", "a", "--json").json
    assert [(each["period"], each["outcome"]) for each in found] == [("2025-04", "not_in_source"), ("2025-03", "dead")]
    table = shop.cronfan("history", "bill", "a").out
    assert "did not list this key" in table and "no [red]tax" in table and "\x1b" not in table
    assert "as failed" in shop.cronfan("dismiss", "bill", *MARCH).out
    assert "Nothing changed" in shop.cronfan("dismiss", "bill", *MARCH).out
    assert "failed, dismissed" in shop.cronfan("runs", "bill").out


def test_every_change_enters_the_audit_trail_under_its_name(shop):
    shop.broken = {"a"}
    shop.work()
    changes = [
        ("dismiss", *MARCH),
        ("retry", "--error", "tax"),
        ("redo", "--key", "b", "--followers", "none"),
        ("rescan", *MARCH),
        ("enqueue", '"e"', *MARCH, "--key", "e"),
        ("cancel", "--key", "e"),
        ("run", "--period", "2025-01"),
        ("backfill", "--from", "2025-03", "--to", "2025-04"),
        ("pause",),
        ("resume",),
    ]
    for action, *flags in changes:
        assert shop.cronfan(action, "bill", *flags, "--by", "[b]Ann\x1b[2J").code == 0
    entries = shop.cronfan("audit", "bill", "--json").json[::-1]
    assert [(each["action"], each["actor"], each["via"]) for each in entries] == [
        (change[0], "[b]Ann\x1b[2J", "cli") for change in changes
    ]
    assert (entries[2]["filters"], entries[2]["items"]) == ({"keys": ["b"], "followers": []}, 1)
    table = shop.cronfan("audit").out
    assert "keys: b; followers: none" in table and "[b]Ann" in table and "\x1b" not in table


@pytest.mark.parametrize(
    "content",
    [
        b"a\nc\n",
        b"a\r\nc",
        b"a\rc\r",
        b"\xef\xbb\xbfa\r\n\r\n c \t\r\n\r\na\r\n",
        "a\r\nc\r\n".encode("utf-16"),
        b'"Customer ID"\r\n"a"\r\n""\r\n"c"\r\n',
        b"key\na\nc\n",
        b'id;\na;\n;\n"c";\n',
    ],
)
def test_a_file_of_keys_reads_the_same_however_it_was_saved(shop, tmp_path, monkeypatch, content):
    shop.work()
    (tmp_path / "keys.txt").write_bytes(content)
    result = shop.cronfan("items", "bill", "--keys-from", "keys.txt", "--json")
    assert (keys(result), result.err) == (["a", "c"], "")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert keys(shop.cronfan("items", "bill", "--keys-from", "-", "--key", "b", "--json")) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["redo", "bill"], "Say what to redo"),
        (["redo", "bill", "--all", "--followers", "none", "--keys-from", "blank.txt"], "no key in blank.txt"),
        (["cancel", "bill", "--all", "--keys-from", "blank.txt"], "no key in blank.txt"),
        (["retry", "bill", "--keys-from", "long.txt"], "Line 2 of long.txt"),
        (["retry", "bill", "--key", ""], "1 to 255 bytes"),
        (["redo", "bill", *MARCH, "--followers", ""], "--followers takes"),
        (["redo", "bill", *MARCH, "--followers", "pdf,none"], "--followers takes"),
        (["redo", "bill", *MARCH, "--followers", "pfd"], "does not follow"),
        (["redo", "bill", *MARCH, "--followers", "mail"], "gets its items from pdf"),
        (["rescan", "bill", "--period", "2024-01"], "no run for"),
        (["rescan", "summary", *MARCH], "no source"),
        (["enqueue", "bill", '"e"', *MARCH], "needs its key"),
        (["enqueue", "pdf", "1", *MARCH, "--key", "e"], "gets its items from"),
        (["pause", "bill", "--by", " "], "audit trail"),
        (["cancel", "bill", "--state", "dead", "--running"], "Running items are not dead"),
        (["history", "bil", "a"], "did you mean 'bill'"),
        (["retry", "bill", *MARCH, "--period=2025-04"], "--period is given more than once"),
        (["enqueue", "bill", '"e"', "--key", "e", "--key", "f"], "--key is given more than once"),
        (["items", "bill", "--attempts", "--no-attempts"], "--attempts/--no-attempts is given more"),
        (["next", "@daily", "--count", "1", "--limit", "2"], "--count is given more"),
        (["-A", "other:app", "pause", "bill", "--app", "month_end:app"], "--app is given more"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(shop, tmp_path, arguments, words):
    shop.work()
    (tmp_path / "blank.txt").write_bytes(b"\xef\xbb\xbf\r\n \r\n")
    (tmp_path / "long.txt").write_text("a\n" + "x" * 256)
    result = shop.cronfan(*arguments, "--json")
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert words in result.err
    assert shop.work() == shop.harness.audit() == []


def test_a_flag_repeated_with_the_same_value_is_fine(shop):
    shop.work()
    assert keys(shop.cronfan("items", "bill", *MARCH, *MARCH, "--json", "--json")) == ["a", "b", "c"]


def test_a_service_only_warns_of_a_repeated_flag_and_takes_the_last(cronfan):
    result = cronfan("worker", "--app", "first:app", "--app", "last:app")
    assert result.err.startswith("Warning: --app is given more than once")
    assert "'last" in result.err and "first" not in result.err


def test_cancel_says_what_becomes_of_a_running_item(shop):
    shop.customers, said = ["a"], []

    def cancel_and_think_again():
        said.append(shop.cronfan("cancel", "bill", "--key", "a", "--running", "--dry-run").out)
        said.append(shop.cronfan("cancel", "bill", "--key", "a").out)
        said.append(shop.cronfan("retry", "bill", "--key", "a", "--state", "cancelled").out)
        said.append(shop.cronfan("cancel", "bill", "--key", "a", "--running").out)

    shop.while_billing = cancel_and_think_again
    shop.work()
    assert said == [
        "1 running item of bill would be stopped.\n",
        "1 running item of bill will finish, but never retry. --running stops them.\n",
        "Took back the cancel of 1 running item of bill.\n",
        "1 running item of bill will be stopped.\n",
    ]
    assert [item.state for item in shop.harness.items("bill")] == ["cancelled"]


def test_a_script_that_forces_a_period_is_warned(shop):
    result = shop.cronfan("run", "bill", "--period", "2025-04", "--force", "--json")
    assert result.json["created"] and "the scheduled run will not come" in result.err
    assert "Warning" not in shop.cronfan("run", "bill", "--period", "2025-02").err


@pytest.mark.parametrize(("flags", "answer", "runs"), [([], "\n", 0), ([], "", 0), ([], "y\n", 1), (["--yes"], "", 1)])
def test_a_terminal_is_asked_before_a_period_runs_early(shop, monkeypatch, flags, answer, runs):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    for stream in (sys.stdin, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    result = shop.cronfan("run", "bill", "--period", "2025-04", *flags)
    assert (result.code, len(shop.harness.runs("bill"))) == (1 - runs, runs)
    assert "not due until 2025-05-01" in result.err


def test_run_offers_the_safe_repairs_before_extra_and_says_what_that_does(shop):
    shop.broken = {"a"}
    shop.work()
    said = shop.cronfan("run", "bill", *MARCH).out
    places = [said.index(words) for words in ("cronfan retry", "cronfan rescan", "cronfan redo", "--extra")]
    assert places == sorted(places)
    assert "2025-03+1" in said and "twice" in said


def test_a_script_runs_a_period_early_only_with_force(shop):
    bill = shop.app.jobs["bill"]
    refused = shop.cronfan("run", "bill", "--period", "2025-04")
    assert refused.code == 2 and "not due until 2025-05-01" in refused.err and "--force" in refused.err
    with pytest.raises(UsageError, match="not due until 2025-05-01"):
        bill.run("2025-04")
    assert shop.harness.runs(bill) == []
    assert shop.cronfan("run", "bill", "--period", "2025-04", "--force").code == 0
    assert bill.run("2025-05", force=True).created


def test_again_enters_the_audit_trail(shop):
    assert shop.cronfan("enqueue", "bill", '"z"', "--key", "z", "--again", "--by", "Ann").code == 0
    [entry] = shop.harness.audit()
    assert (entry.action, entry.actor, entry.via, entry.filters) == ("again", "Ann", "cli", {"keys": ["z"]})
    assert "bill z" in shop.work()
