"""The results as one document, and that document as Markdown."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

import psutil

from .formatting import number, table
from .peers import REQUIREMENTS
from .scenarios import SCENARIOS
from .systems import SYSTEMS
from .targets import verdicts


def document(results, systems, servers, scale):
    medians = results.medians()
    return {
        "scale": scale,
        "machine": f"{os.cpu_count()} cores, {_processor()}, {psutil.virtual_memory().total / 2**30:.0f} GiB",
        "versions": {"cronfan": version("cronfan"), "Python": platform.python_version(), **servers.versions},
        "peer_requirements": [] if all(system.is_cronfan for system in systems) else list(REQUIREMENTS),
        "settings": {system.name: _settings(system) for system in systems},
        "targets": verdicts(medians),
        "medians": medians,
        "rounds": results.rounds,
        "failures": results.failures,
    }


def markdown(results):
    versions = ", ".join(f"{name} {value}" for name, value in results["versions"].items())
    parts = [f"{results['machine']}. {versions}."]
    if results["scale"] != 1:
        parts.append(f"Item counts are scaled by {results['scale']:g}. The targets are meant for a scale of 1.")
    for name, scenario in SCENARIOS.items():
        if name in results["medians"]:
            parts += [f"### {scenario.title}", _figures(scenario, results["medians"][name], results["rounds"][name])]
    settings = [[SYSTEMS[name].title, text] for name, text in results["settings"].items()]
    parts += ["### Settings", table(["System", "Settings and worker commands"], settings)]
    if results["peer_requirements"]:
        parts.append("Peers: " + ", ".join(f"`{pin}`" for pin in results["peer_requirements"]) + ".")
    if results["targets"]:
        header = ["Measure", "System", "Measured", "Against", "Ratio", "Target", "Result"]
        parts += ["### Targets", table(header, [_verdict(verdict) for verdict in results["targets"]])]
    parts += [f"Failed: {', '.join(each['scenarios'])} on {each['system']}." for each in results["failures"]]
    return "\n\n".join(parts) + "\n"


def _figures(scenario, medians, rounds):
    names = list(dict.fromkeys(name for figures in medians.values() for name in figures))
    header = ["Median", *names, f"{names[0]} by round"]
    rows = [
        [
            SYSTEMS[system].title,
            *(number(figures[name]) if name in figures else "" for name in names),
            " / ".join(number(each[names[0]]) for each in rounds[system]),
        ]
        for system, figures in medians.items()
    ]
    if scenario.long:  # many figures and few systems
        header, *rows = zip(header, *rows, strict=True)
    return table(header, rows)


def _verdict(verdict):
    bounds = [f"{word} {verdict[key]:g}" for key, word in (("at_least", "≥"), ("at_most", "≤")) if verdict[key]]
    return [
        verdict["title"],
        verdict["system"],
        f"{number(verdict['measured'])} {verdict['unit']}",
        number(verdict["against"]),
        "" if verdict["ratio"] is None else number(verdict["ratio"]),
        " ".join(bounds) or "none",
        {True: "met", False: "**missed**", None: ""}[verdict["met"]],
    ]


def _settings(system):
    variables = "".join(f"{name}={value} " for name, value in system.environment.items() if "BENCH_" not in name)
    copies = f", {len(system.workers)} of them" if len(system.workers) > 1 else ""
    return f"{system.settings}. `{variables}{system.workers[0]}`{copies}"


def _processor():
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
