"""The rules that decide what is wrong, on facts that are made up here. A lease is 15 s, so patience ends at 60 s."""

import subprocess
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from cronfan.model.definition import Definition, Limit
from cronfan.model.facts import (
    Backlog,
    BlockedGroup,
    Facts,
    FailedRun,
    Failures,
    Holding,
    JobFacts,
    Mismatch,
    Movement,
    OpenRun,
    OpenRuns,
    Process,
    RunInFront,
    SourceScan,
    Stale,
    WaitingItem,
)
from cronfan.model.outages import Provider
from cronfan.model.problems import MOST_RUNS, find
from cronfan.model.schedules import Timetable
from cronfan.model.text import printable
from cronfan.model.wording import command_line
from cronfan.store.reports.call_durations import Histogram

NOW = datetime(2026, 9, 1, 12, tzinfo=UTC)
DAY = 86_400


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def worker(*holdings, **changes):
    return replace(Process("host:1", ["bill", "other"], 2, ago(9 * DAY), holdings=holdings), **changes)


def found(job, *, processes=None, other=None, **system):
    processes = [worker()] if processes is None else processes
    facts = Facts(15, "host:0", {"bill": job, "other": other or JobFacts()}, processes)
    return find(replace(facts, **system), NOW)


def kinds(job, **rest):
    return [problem.kind for problem in found(job, **rest).jobs["bill"]]


def backlog(due, *, called=None, running=0, sent=False, **options):
    figures = Backlog(5, running, oldest_due_at=ago(due), oldest_outbox_at=None if sent else ago(due))
    return JobFacts(Definition(**options), backlog=figures, movement=Movement(called and ago(called)))


def hung(seconds, job="bill", count=2):
    return [worker(Holding(job, count, ago(seconds)))]


def run(age, period="2026-08"):
    return OpenRun(period, ago(age), ago(age))


def test_an_idle_system_has_no_problem_until_its_services_are_gone():
    assert (found(JobFacts()).system, kinds(JobFacts())) == ([], [])
    gone = found(JobFacts(), processes=[worker(isolated=True)], leader=None, lease_ended_at=ago(5))
    assert [(each.kind, each.since, each.fix) for each in gone.system] == [
        ("no_leader", ago(5), "cronfan scheduler"),
        ("no_worker", None, "cronfan worker"),
    ]


@pytest.mark.parametrize(
    ("job", "rest"),
    [
        pytest.param(backlog(59), {}, id="just due"),
        pytest.param(backlog(-600), {}, id="due later"),
        pytest.param(backlog(DAY, called=2), {}, id="moving"),
        pytest.param(backlog(DAY, called=3650, rate=1 / 3600), {}, id="waiting for its rate"),
        pytest.param(backlog(DAY, running=1, concurrency=1), {"processes": hung(3000, count=1)}, id="concurrency"),
        pytest.param(backlog(DAY, running=2), {"processes": hung(45)}, id="three-lease handlers"),
        pytest.param(backlog(DAY, running=2, timeout=7200), {"processes": hung(7000)}, id="inside their timeout"),
        pytest.param(replace(backlog(DAY), usual_seconds=600), {"processes": hung(1000)}, id="as long as usual"),
        pytest.param(backlog(DAY), {"processes": hung(1, "other")}, id="behind a job that moves"),
        pytest.param(backlog(DAY), {"processes": [worker(started_at=ago(3))]}, id="its worker has just come"),
        pytest.param(replace(backlog(DAY), movement=Movement(switched_at=ago(3))), {}, id="just resumed"),
        pytest.param(backlog(DAY), {"processes": [worker(uses_broker=True)], "leader": None}, id="told by no_leader"),
    ],
)
def test_work_that_moves_or_waits_with_reason_is_no_problem(job, rest):
    assert kinds(job, **rest) == []


@pytest.mark.parametrize(
    ("job", "processes", "words"),
    [
        (backlog(DAY, running=2), hung(61), "every thread is taken: no call of bill ends"),
        (backlog(DAY), hung(61, "other"), "every thread is taken: no call of other ends"),
        (backlog(DAY, running=2, timeout=100), hung(161), "every thread"),
        (backlog(61), [worker(uses_broker=True)], "in alarm"),
        (backlog(61, running=1), [worker(Holding("bill", 1, ago(DAY)), uses_broker=True, threads=3)], "in alarm"),
        (backlog(DAY, running=1), [worker(Holding("bill", 1, ago(DAY)))], "every thread is taken: no call of bill"),
        (backlog(61, sent=True), [worker(uses_broker=True)], "cut off from the broker"),
        (backlog(61, sent=True), [worker()], "read only the database"),
        (backlog(DAY, called=3661, rate=1 / 3600), [worker()], "do not reach the free threads"),
        (JobFacts(backlog=Backlog(20_000), movement=Movement(some_due_at=ago(61))), [worker()], "do not reach"),
    ],
)
def test_due_items_that_nothing_holds_back_are_stalled(job, processes, words):
    (problem,) = found(job, processes=processes).jobs["bill"]
    assert problem.kind == "stalled" and words in problem.message
    assert kinds(replace(job, paused=True), processes=processes) == ["paused"]


def test_a_hold_is_told_with_its_reason_and_is_no_stall():
    (problem,) = found(replace(backlog(DAY), hold=Provider("503", held_since=ago(DAY)))).jobs["bill"]
    assert (problem.kind, problem.since, problem.fix) == ("held", ago(DAY), "cronfan resume bill")
    assert problem.message.endswith("503")


def test_a_blocked_group_names_its_item():
    (problem,) = found(JobFacts(blocked_groups=[BlockedGroup("a b", "k", ago(5))])).jobs["bill"]
    assert (problem.kind, problem.fix) == ("blocked_group", "cronfan retry bill --group 'a b'")


@pytest.mark.parametrize(("called", "expected"), [(2, []), (61, ["stalled"])])
def test_waiting_for_a_rival_is_no_stall_while_that_moves(called, expected):
    limit = Limit("psp", None, 8)
    assert kinds(backlog(DAY), other=backlog(DAY, called=called, priority=1)) == expected
    assert kinds(backlog(DAY, limit=limit), other=backlog(DAY, called=called, limit=limit)) == expected


def test_a_higher_priority_excuses_nothing_on_a_worker_that_it_does_not_share_or_whose_threads_hang():
    urgent, its_worker = backlog(DAY, called=1, priority=1), worker(jobs=["other"])
    for own in (worker(jobs=["bill"]), replace(*hung(61), jobs=["bill"]), *hung(61)):
        assert kinds(backlog(DAY), other=urgent, processes=[own, its_worker]) == ["stalled"]
    assert kinds(backlog(DAY), other=replace(urgent, backlog=Backlog())) == ["stalled"]


@pytest.mark.parametrize("waiting", ["intake_due_at", "admission_due_at"])
def test_changes_schedules_and_groups_that_the_leader_leaves_are_stalled(waiting):
    assert [kinds(JobFacts(**{waiting: ago(seconds)})) for seconds in (59, 61)] == [[], ["stalled"]]


def test_items_may_wait_for_an_isolated_process_that_is_busy():
    job = replace(backlog(DAY, running=1), movement=Movement(isolated_due_at=ago(DAY)))
    isolated = worker(Holding("bill", 1, ago(500)), isolated=True, threads=1)
    assert [kinds(job, processes=[worker(), *more]) for more in ([isolated], [])] == [[], ["stalled"]]


@pytest.mark.parametrize(
    ("timeout", "longest", "bound"), [(None, 0, 3600), (None, 1000, 3600), (None, 7200, 21_600), (10, 7200, 70)]
)
def test_a_call_has_a_bound_whatever_the_other_calls_do(timeout, longest, bound):
    def calling(seconds, **changes):
        job = backlog(1, called=1, running=1, timeout=timeout)
        return replace(job, longest_seconds=longest, oldest_call=WaitingItem(7, "k", None, ago(seconds)), **changes)

    assert kinds(calling(bound)) == []
    assert [(each.kind, each.fix) for each in found(calling(bound + 1)).jobs["bill"]] == [
        ("stalled", "cronfan items bill --id 7")
    ]
    assert kinds(calling(bound + 1, paused=True)) == ["stalled", "paused"]


@pytest.mark.parametrize(
    ("period", "options", "rest"),
    [
        (60, {}, 120),
        (DAY, {}, 3660),
        (60, {"timeout": 600}, 660),
        (60, {"rate": 1 / 600}, 720),
        (0, {"timetable": None}, 3660),
    ],
)
def test_runs_are_overdue_once_the_run_in_front_has_rested_for_too_long(period, options, rest):
    def behind(seconds, **changes):
        pending, front = [run(period + 1, "second"), run(1, "third")], RunInFront("first", ago(seconds), "4711")
        runs = OpenRuns(3, run(DAY), pending, blocked=True, in_front=front)
        return JobFacts(Definition(**{"timetable": Timetable(60)} | options | changes), open_runs=runs)

    assert kinds(behind(rest)) == []
    (problem,) = found(behind(rest + 1)).jobs["bill"]
    assert (problem.kind, problem.period) == ("overdue", "second")
    assert problem.fix == "cronfan items bill --period first --key 4711"
    assert kinds(replace(behind(rest + 1), mismatches=[Mismatch(ago(5), items=1)])) == ["mismatch"]


@pytest.mark.parametrize(
    ("failures", "seconds", "error", "expected"),
    [
        (3, 61, "Timeout", ["failing"]),
        (205, 1, "", ["failing"]),
        (99, 59, "Timeout", []),
        (2, DAY, "Timeout", []),
        (500, DAY, None, []),
    ],
)
def test_failing_takes_a_streak_and_an_item_that_is_still_being_tried(failures, seconds, error, expected):
    movement = Movement(ago(1), failures, ago(seconds), error)
    assert kinds(JobFacts(backlog=Backlog(1, oldest_due_at=ago(-5)), movement=movement)) == expected


@pytest.mark.parametrize(
    ("scan", "options", "expected"),
    [
        (SourceScan("2026-08", ago(59)), {}, []),
        (SourceScan("2026-08", ago(61)), {}, ["stalled"]),
        (SourceScan("2026-08", ago(600)), {"source_timeout": 600}, []),
        (SourceScan("2026-08", ago(61), error="OSError"), {"source_timeout": 600}, ["failing"]),
        (SourceScan("2026-08", ago(61), snoozed=True), {}, ["failing"]),
    ],
)
def test_a_source_that_gives_nothing(scan, options, expected):
    job = JobFacts(Definition(**options), open_runs=OpenRuns(1, run(DAY), blocked=True, scan=scan))
    assert kinds(job) == expected
    assert kinds(job, leader=None) == []


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (JobFacts(plan_due_at=ago(61)), "plan"),
        (JobFacts(open_runs=OpenRuns(1, run(61), [run(61)])), "start the run for 2026-08"),
        (JobFacts(open_runs=OpenRuns(1, run(DAY), blocked=True, drained=("2026-08", ago(61)))), "finish the run"),
    ],
)
def test_a_step_that_the_leader_does_not_take(job, words):
    (problem,) = found(job).jobs["bill"]
    assert (problem.kind, problem.since) == ("stalled", ago(61)) and f"The leader does not {words}" in problem.message
    assert kinds(replace(job, movement=Movement(repaired_at=ago(1)))) == []
    assert kinds(replace(job, movement=Movement(called_at=ago(1)))) == ["stalled"]


def test_the_leader_is_not_blamed_for_runs_that_wait_for_others():
    assert kinds(JobFacts(plan_due_at=ago(DAY), open_runs=OpenRuns(100, run(DAY), [run(DAY)], blocked=True))) == []
    follower = JobFacts(Definition(after=("other",)), open_runs=OpenRuns(1, run(DAY), [run(DAY)]))
    assert kinds(follower, other=JobFacts(open_runs=OpenRuns(1, run(DAY), under_repair=True))) == []


def test_a_follower_is_overdue_with_its_parents_period():
    follower = JobFacts(Definition(after=("other",), deadline=100))
    assert kinds(follower, other=JobFacts(first_owed=("2026-08", ago(99)))) == []
    (problem,) = found(follower, other=JobFacts(first_owed=("2026-08", ago(130)))).jobs["bill"]
    assert (problem.kind, problem.period, problem.since) == ("overdue", "2026-08", ago(30))
    assert problem.fix == "cronfan runs other"


def test_a_fed_run_is_repaired_where_it_first_failed():
    def failed(run, **options):
        return JobFacts(Definition(**options), failures=Failures([run], 1, ago(DAY)))

    parent = failed(FailedRun("2026-08", ago(DAY), dead=1))
    for dead, culprit in ((0, "other"), (1, "bill")):
        follower = failed(FailedRun("2026-08", ago(DAY), dead, "its parent failed", fed=True), each="other")
        (problem,) = found(follower, other=parent).jobs["bill"]
        assert problem.fix == f"cronfan retry {culprit} --period 2026-08"


def test_many_failed_or_stale_runs_make_a_short_list():
    failures = Failures([FailedRun(str(n), ago(n), 1) for n in range(MOST_RUNS)], 5000, ago(DAY))
    stale = [Stale("bill", str(n), ago(n), None) for n in range(5000)]
    problems = found(JobFacts(failures=failures, stale=stale)).jobs["bill"]
    assert len(problems) == 2 * (MOST_RUNS + 1)
    assert [each.message[:16] for each in problems if each.period is None] == ["4,980 older runs", "4,980 more runs "]


def test_an_orphan_is_a_problem_only_while_something_expects_it_to_run():
    others = [worker(jobs=["other"])]
    assert kinds(JobFacts(orphaned=True), processes=others) == []
    assert kinds(JobFacts(orphaned=True)) == ["orphaned"]
    assert kinds(JobFacts(orphaned=True, backlog=Backlog(1)), processes=others) == ["no_worker", "orphaned"]
    assert kinds(JobFacts(orphaned=True, in_code=True, plan_due_at=ago(DAY))) == ["orphaned"]
    assert kinds(JobFacts(orphaned=True, in_code=True), leader=None) == []


@pytest.mark.parametrize("period", ["it's $(date) `id`; *", "two\nlines\x1b[2J'", "žluť\u202e1"])
def test_a_fix_survives_the_terminal_and_the_shell(period):
    shown = printable(command_line("--period", period))
    script = f'cronfan() {{ printf %s "$2"; }}; {shown}'
    assert subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode() == period


def test_one_call_that_hung_does_not_make_hanging_usual():
    histogram = Histogram()
    for seconds in [2] * 50 + [3 * DAY]:
        histogram.observe(seconds)
    assert (Histogram().slower_seconds, histogram.slower_seconds) == (0, 2)
