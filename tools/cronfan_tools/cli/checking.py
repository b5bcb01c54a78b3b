"""The commands that say whether things work."""

import typer

from cronfan.runtime.health import progress
from cronfan_tools.cli.app_option import AppOption, any_app
from cronfan_tools.cli.options import Json
from cronfan_tools.cli.output import print_json, say


def health(as_json: Json = False, app: AppOption = None) -> None:
    """Exit 0 if the schedulers and workers on this machine make progress. For probes; it opens no connection."""
    processes = progress(any_app(app).settings)
    healthy = bool(processes) and all(process.healthy for process in processes)
    if as_json:
        print_json({"healthy": healthy, "processes": processes})
    elif not processes:
        say("No scheduler or worker for this database runs here.")
    else:
        for each in processes:
            verdict = "ok" if each.healthy else "stalled"
            say(f"{each.role} {each.pid}: {verdict}, last progress {each.seconds_ago:.1f} s ago")
    raise typer.Exit(0 if healthy else 1)


def doctor(as_json: Json = False, app: AppOption = None) -> None:
    """Check the set-up, and name the cause and the fix of each problem."""
    from cronfan_tools import terminal
    from cronfan_tools.doctor import examine, render

    findings = examine(lambda: any_app(app))
    ok = all(finding.level != "problem" for finding in findings)
    if as_json:
        print_json({"ok": ok, "checks": findings})
    else:
        terminal.show(*render(findings))
    raise typer.Exit(0 if ok else 1)


def demo() -> None:
    """Watch three missed month ends survive a kill and get repaired. Needs no set-up, and leaves nothing."""
    from cronfan_tools.demo.story import tell

    raise typer.Exit(0 if tell() else 1)
