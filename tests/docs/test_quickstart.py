"""The quickstart's shell commands, run in order in an empty folder."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import ROOT, blocks
from tests.support.waiting import wait_for

PAGE = ROOT / "docs/quickstart.md"


class Terminal:
    """Runs each line in a shell of its own, after the earlier lines that changed the environment."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.setup, self.output, self.dev = folder, stack, [], {}, None
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = os.environ | {"PATH": path, "COLUMNS": "200"}
        self.env |= {"CRONFAN_HEALTH_DIR": str(folder.parent), "CRONFAN_WEB_PORT": "0"}

    def type(self, line):
        if line.startswith(("export ", ". ")):
            self.setup.append(line)
        elif line == "cronfan dev":
            self._start_dev(line)
        else:
            done = subprocess.run(
                self._shell(line), cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=600
            )
            assert done.returncode == int(line.partition("# exits with ")[2] or 0), (line, done.stdout, done.stderr)
            self.output[line] = done.stdout

    def _shell(self, line):
        return ["sh", "-ec", "\n".join([*self.setup, f"exec {line}"])]

    def _start_dev(self, line):
        log = self.folder.parent / "dev.log"
        with log.open("wb") as file:
            self.dev = subprocess.Popen(
                self._shell(line), cwd=self.folder, env=self.env, stdout=file, stderr=file, start_new_session=True
            )
        self.stack.callback(self._kill_dev)
        wait_for(lambda: "Elected leader" in log.read_text(), explain=log.read_text)

    def _kill_dev(self):
        if self.dev.returncode is None:
            os.killpg(self.dev.pid, signal.SIGKILL)
            self.dev.wait()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("install", [False, pytest.param(True, marks=pytest.mark.long)], ids=["here", "new-venv"])
def test_from_first_job_to_retried_item(install, tmp_path):
    follow_quickstart(PAGE, tmp_path, install=install)


def follow_quickstart(page, tmp_path, *, install=False):
    folder = tmp_path / "first-job"
    folder.mkdir()
    (tmp_path / "cronfan").symlink_to(ROOT)
    (folder / "jobs.py").write_text(blocks(page, "python")[0].text)
    lines = [line for block in blocks(page, "sh") for line in block.text.splitlines()]

    with contextlib.ExitStack() as stack:
        terminal = Terminal(folder, stack)
        for line in lines:
            if install or not (".venv" in line or line.startswith("pip ")):
                terminal.type(line)
        os.killpg(terminal.dev.pid, signal.SIGINT)
        assert terminal.dev.wait(60) == 0

    assert "FileNotFoundError" in terminal.output["cronfan items statements --state dead"]
    assert terminal.output["cat out/cy/*.txt"] == "Dear Cy, here is your statement.\n"
    assert sorted(path.parent.name for path in folder.glob("out/*/*.txt")) == ["ada", "bo", "cy"]
