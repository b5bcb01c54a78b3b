"""cronfan's log lines arrive, however the app sets up logging."""

import json

import pytest

from tests.support.system import System

JOB = """
@app.job("bill")
def bill(ctx):
    ctx.log.warning("Billing", extra={"invoice": 7, "by_day": {datetime(2026, 1, 1).date(): 1}, "share": float("nan")})
    raise Reject("no address")
"""
FILE_HANDLER = '{"class": "logging.FileHandler", "filename": str(HERE / "own.log")}'
OWN_HANDLER = {
    "dictConfig": f"""
logging.config.dictConfig({{"version": 1, "handlers": {{"own": {FILE_HANDLER}}}, "root": {{"handlers": ["own"]}}}})
""",
    "fileConfig": """
import configparser
ini = configparser.ConfigParser()
ini.read_dict({
    "loggers": {"keys": "root"}, "handlers": {"keys": "own"}, "formatters": {"keys": ""},
    "logger_root": {"handlers": "own"}, "handler_own": {"class": "FileHandler", "args": repr((str(HERE / "own.log"),))},
})
logging.config.fileConfig(ini)
""",
}
NO_ROOT_HANDLER = {
    "only its own logger": 'logging.config.dictConfig({"version": 1, "loggers": {"shop": {"level": "INFO"}}})',
    "a null handler": "logging.getLogger().addHandler(logging.NullHandler())",
}


def run_until(system: System, setup, read_log, **settings):
    """Gives the log, once it has a line of the scheduler's and the dead item's."""
    system.deploy(JOB)["bill"].enqueue(key="4711")
    # Added only now, since `deploy` also runs the module in the test's own process.
    with (system.folder / "jobs.py").open("a") as module:
        module.write(f"import logging.config\n{setup}\n")
    service = system.start("dev", "--no-web", **settings)
    system.wait_for(lambda: "Item is dead" in read_log(service) and "Elected leader" in read_log(service))
    return read_log(service)


@pytest.mark.parametrize("setup", OWN_HANDLER.values(), ids=OWN_HANDLER)
def test_the_app_s_root_handler_gets_cronfan_s_lines(new_system, setup):
    system = new_system()
    own = system.folder / "own.log"
    own.touch()

    log = run_until(system, setup, lambda _: own.read_text(), log_level="info")

    assert "Billing\n" in log and log.count("Item is dead: Reject: no address\n") == 1
    assert "Item is dead" not in system.services[0].log


@pytest.mark.parametrize("setup", NO_ROOT_HANDLER.values(), ids=NO_ROOT_HANDLER)
def test_without_a_root_handler_the_lines_are_json_with_their_extra_fields(new_system, setup):
    log = run_until(new_system(), setup, lambda service: service.log)

    [line] = [json.loads(line) for line in log.splitlines() if "Billing" in line]
    assert (line["job"], line["key"], line["invoice"], line["share"]) == ("bill", "4711", 7, "nan")
    assert "2026, 1, 1" in line["by_day"]
