import json
import sys
from dataclasses import dataclass

import pytest

from cronfan_tools.cli import main


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cronfan(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder. Keyword arguments are settings for that one command."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(*arguments, **settings):
        capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            for name, value in {"app": "", "health_dir": tmp_path, **settings}.items():
                patch.setenv(f"CRONFAN_{name.upper()}", str(value))
            main(arguments)
        sys.modules.pop("jobs", None)
        return Result(ended.value.code, *capsys.readouterr())

    return call
