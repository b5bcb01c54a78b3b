"""Many children, with real processes."""

import time

import pytest

TENANTS = """
import resource

@app.job("user", result=True, retry=Retry(attempts=1))
def user(ctx, number: int) -> int:
    if (ctx.group, ctx.key) == ("t7", "500") and not flag("mended"):
        raise ValueError("no card")
    return number

@app.job("tenant", result=True)
def tenant(ctx, users: int) -> int:
    try:
        return sum(cents for _, cents in ctx.gather("users", user, (Item(n, n) for n in range(users))))
    finally:
        note("memory", kilobytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def results(system):
    return {item.key: item.waiting_for or item.result for item in system.items("tenant")}


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("setup", "tenants", "users"),
    [
        pytest.param("postgres+rabbitmq", 10, 501, marks=pytest.mark.ci),
        pytest.param("postgres", 100, 1000, marks=pytest.mark.long),
    ],
)
def test_one_dead_user_holds_one_tenant_and_retry_finishes_it(new_system, setup, tenants, users):
    system = new_system(setup, lease_seconds=None)
    jobs = system.deploy(TENANTS)
    for number in range(tenants):
        jobs["tenant"].enqueue(users, key=f"t{number}", group=f"t{number}")
    began, total = time.monotonic(), sum(range(users))
    system.start("scheduler")
    system.start("worker", "--processes", "2")
    system.wait_for(lambda: system.count("tenant", "done") == tenants - 1, 800, every=0.5)
    system.wait_for(lambda: system.count("user", "done") == tenants * users - 1, 800, every=0.5)
    print(f"Measured: {tenants * users:,} children in {time.monotonic() - began:.0f} s")
    assert results(system) == {f"t{number}": total for number in range(tenants)} | {"t7": "users"}
    assert [item.key for item in system.items("user", "dead")] == ["500"]

    system.set_flag("mended")
    system.command("retry", "user")
    system.wait_for_count("tenant", "done", tenants)
    assert set(results(system).values()) == {total}


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_parents_memory_does_not_grow_with_its_children(new_system):
    system = new_system("postgres", lease_seconds=None)
    jobs, peaks = system.deploy(TENANTS), []
    system.start("scheduler")
    system.start("worker", "--processes", "1", "--jobs", "tenant")
    system.start("worker", "--processes", "1", "--jobs", "user")
    for done, users in enumerate((10_000, 200_000), 1):
        jobs["tenant"].enqueue(users, key=users)
        system.wait_for(lambda done=done: system.count("tenant", "done") == done, 800, every=0.5)
        assert results(system)[str(users)] == sum(range(users))
        peaks.append(system.notes("memory")[-1]["kilobytes"] / 1024)
    print(f"Measured: the parent's process peaks at {peaks[0]:.0f} MB for 10,000, and {peaks[1]:.0f} MB for 200,000")
    assert peaks[1] - peaks[0] < 10
