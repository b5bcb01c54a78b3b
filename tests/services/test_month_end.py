"""A whole month end with real processes, which are killed all along, and then its repairs through the commands."""

import pytest

MONTH = "2026-09"
MONTH_END = """
from dataclasses import dataclass
from cronfan import Period

@dataclass
class Billed:
    customer: int
    cents: int

def write(ctx, cents):
    row = {"job": ctx.job, "customer": int(ctx.key), "generation": ctx.generation, "cents": cents}
    ctx.session.execute(text("INSERT INTO effects VALUES (:job, :customer, :generation, :cents)"), row)

@app.job("bill", result=True)
def bill(ctx, customer: dict) -> Billed:
    if customer["id"] == 7 and not flag("card renewed"):
        raise Reject("card expired")
    write(ctx, cents := customer["id"] + ctx.generation)
    return Billed(customer["id"], cents)

@bill.items
def customers(scan):
    return select(table("customers", column("id")).c.id)

@app.job("pdf", each=bill, result=True)
def pdf(ctx, invoice: Billed) -> Billed:
    write(ctx, invoice.cents)
    return invoice

@app.job("mail", each=pdf)
def mail(ctx, invoice: Billed):
    write(ctx, invoice.cents)

@app.job("summary", after=[bill, mail])
def summary(ctx):
    total = sum(billed.cents for _, billed in ctx.results(bill))
    row = {"generation": ctx.generation, "total": total}
    ctx.session.execute(text("INSERT INTO effects VALUES ('summary', 0, :generation, :total)"), row)
"""
STAGES = ("bill", "pdf", "mail")


class Month:
    def __init__(self, system, customers):
        self.system = system
        self.jobs = system.deploy(MONTH_END)
        system.sql("CREATE TABLE customers (id integer PRIMARY KEY)")
        system.sql("CREATE TABLE effects (job varchar(9), customer integer, generation integer, cents integer)")
        system.sql("INSERT INTO customers VALUES " + ",".join(f"({number})" for number in range(1, customers + 1)))

    def rows(self, generation=0):
        """For each job: its rows, how many customers they are for, and their cents."""
        query = (
            "SELECT job, count(*), count(DISTINCT customer), sum(cents) FROM effects WHERE generation = :g GROUP BY job"
        )
        return {job: tuple(figures) for job, *figures in self.system.sql(query, {"g": generation})}

    def has_ended(self, **states):
        query = "SELECT job, state FROM cronfan_runs WHERE phase <> 'open'"
        return dict(self.system.sql(query)) == states

    def wait_until_it_has_succeeded(self):
        self.system.wait_for(lambda: self.has_ended(**dict.fromkeys(self.jobs, "succeeded")), 120, every=0.2)

    def stale(self):
        jobs = self.system.json("status")["jobs"]
        return sorted((job["name"], each["kind"], each["period"]) for job in jobs for each in job["problems"])

    def run_under_kills(self, items_between_kills):
        """Kills the leader and a worker in turn, whenever so many items have been done. Returns the number of kills."""
        system, kills, next_kill = self.system, 0, items_between_kills
        workers = [system.start("worker") for _ in range(2)]
        system.start("scheduler"), system.start("scheduler")
        system.json("run", "bill", "--period", MONTH)

        def kill_or_end():
            nonlocal kills, next_kill
            if (done := sum(system.count(job, "done") for job in STAGES)) >= next_kill:
                if kills % 2:
                    workers.pop(0).kill()
                    workers.append(system.start("worker"))
                elif leader := system.leader():
                    leader.kill()
                    system.start("scheduler")
                else:
                    return False
                kills, next_kill = kills + 1, done + items_between_kills
            return self.has_ended(**dict.fromkeys(STAGES, "failed"))

        system.wait_for(kill_or_end, 800, every=0.2)
        return kills


@pytest.mark.timeout(1200)
@pytest.mark.long
@pytest.mark.parametrize("customers, kills", [(20_000, 12)])
def test_a_month_end_under_kills_and_then_its_repairs(new_system, customers, kills):
    system = new_system("postgres+rabbitmq")
    month, total = Month(system, customers), sum(range(customers + 1))

    assert month.run_under_kills(3 * customers // (kills + 3)) >= kills

    assert month.rows() == dict.fromkeys(STAGES, (customers - 1, customers - 1, total - 7))
    ends = "SELECT min(finished_at), max(finished_at) FROM cronfan_items WHERE job = :job AND state = 'done'"
    assert system.sql(ends, {"job": "mail"})[0][0] < system.sql(ends, {"job": "bill"})[0][1]
    assert [entry["outcome"] for entry in system.json("history", "mail", "7")] == ["not_scanned"]

    system.set_flag("card renewed")
    assert system.json("retry", "bill", "--by", "ada")["items"] == 1
    month.wait_until_it_has_succeeded()
    whole = dict.fromkeys(STAGES, (customers, customers, total)) | {"summary": (1, 1, total)}
    assert (month.rows(), month.stale()) == (whole, [])

    (system.folder / "wrong.txt").write_text("".join(f"{key}\n" for key in range(101, 401)))
    redo = "redo", "bill", "--period", MONTH, "--keys-from", "wrong.txt"
    assert "--followers" in system.command(*redo).stderr
    assert system.json(*redo, "--followers", "pdf", "--by", "ada")["items"] == 300
    month.wait_until_it_has_succeeded()
    assert month.rows(1) == dict.fromkeys(["bill", "pdf"], (300, 300, sum(range(102, 402))))
    assert (month.rows(), month.stale()) == (whole, [("mail", "stale", MONTH), ("summary", "stale", MONTH)])

    system.sql("INSERT INTO customers VALUES (:id)", {"id": (late := customers + 1)})
    assert [entry["outcome"] for entry in system.json("history", "bill", str(late))] == ["not_in_source"]
    system.json("rescan", "bill", "--period", MONTH, "--by", "grace")
    month.wait_until_it_has_succeeded()
    assert month.rows() == whole | dict.fromkeys(STAGES, (late, late, total + late))
    assert [entry["outcome"] for entry in system.json("history", "mail", str(late))] == ["done"]
    assert [(each["generation"], each["stale"]) for job in STAGES for each in system.json("history", job, "101")] == [
        (1, False),
        (1, False),
        (0, True),
    ]
    assert [(each["actor"], each["via"], each["action"], each["items"]) for each in system.json("audit")[:3]] == [
        ("grace", "cli", "rescan", 1),
        ("ada", "cli", "redo", 300),
        ("ada", "cli", "retry", 1),
    ]
