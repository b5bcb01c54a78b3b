"""Input past the stated size is refused at once, and input below it takes time in proportion."""

import subprocess
import time

import pytest

from cronfan import ConfigError, CronfanError
from cronfan.broker.parameters import connection_parameters
from cronfan.settings import load_settings, read_secret
from cronfan_tools.crontab import read_crontab, write_module
from cronfan_tools.input_files import MIB, read_text
from tests.support.system import CRONFAN


@pytest.fixture
def huge_file(tmp_path):
    """It is sparse, so it takes no room."""
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(300_000 * MIB)
    yield tmp_path / "huge"
    (tmp_path / "huge").unlink()


def test_a_file_is_read_up_to_the_limit(tmp_path, huge_file):
    path = tmp_path / "keys"
    path.write_bytes(b"k" * MIB)
    assert len(read_text(str(path), max_mib=1)) == MIB

    with pytest.raises(CronfanError, match="huge: it is larger than the limit of 1 MiB"):
        read_text(str(huge_file), max_mib=1)


@pytest.mark.parametrize(("command", "limit"), [("import-crontab -", 1), ("enqueue bill -", 8)])
def test_endless_standard_input_is_refused(command, limit):
    with subprocess.Popen(["yes", "@daily ./report"], stdout=subprocess.PIPE) as endless:
        done = subprocess.run([*CRONFAN, *command.split()], stdin=endless.stdout, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, b"")
    assert f"standard input: it is larger than the limit of {limit} MiB" in done.stderr.decode()


@pytest.mark.parametrize("variable", ["CRONFAN_DATABASE_URL", "CRONFAN_BROKER_URL", "CRONFAN_WEB_TOKEN"])
def test_a_huge_secret_file_is_refused(huge_file, monkeypatch, variable):
    monkeypatch.setenv(f"{variable}_FILE", str(huge_file))
    with pytest.raises(ConfigError, match=f"{variable}_FILE names a file of more than 10,000 characters"):
        read_secret(variable)


@pytest.mark.parametrize("setting", ["broker_ca_file", "broker_cert_file", "broker_key_file"])
def test_a_huge_certificate_file_is_refused(huge_file, setting):
    with pytest.raises(ConfigError, match="huge is larger than the limit of 1 MiB"):
        connection_parameters("amqps://me:pw@mq", load_settings(**{setting: huge_file}), "test")


def test_what_is_not_a_text_file_is_refused(tmp_path):
    (tmp_path / "cut").write_bytes("@daily a".encode("utf-16")[:-1])
    (tmp_path / "latin").write_bytes("jose\njosé".encode("latin-1"))
    causes = {"cut": "line 1 is not UTF-8", "latin": "line 2 is not UTF-8", "absent": "No such file", "": "directory"}
    for name, cause in causes.items():
        with pytest.raises(CronfanError, match=cause):
            read_text(str(tmp_path / name), max_mib=1)


def test_a_huge_line_is_named_and_the_others_are_imported(import_crontab):
    result = import_crontab("@daily ./first\n@daily " + "mysql " * 100_000, "--json")
    assert (result.code, [job["line"] for job in result.jobs]) == (1, [1])
    assert "line 2 is not imported: it has more than 10,000 characters" in result.err


@pytest.mark.parametrize("line", ["{minute} {hour} * * * ./report {number}", "0 2 * * * ./report", "A{number}=b"])
@pytest.mark.ci
def test_ten_times_the_lines_take_about_ten_times_as_long(line):
    def seconds(count):
        text = "\n".join(line.format(minute=n % 60, hour=n // 60 % 24, number=n) for n in range(count))
        began = time.process_time()
        write_module(read_crontab(f"{text}\n@daily ./last"), "UTC")
        return time.process_time() - began

    assert min(seconds(3000) for _ in range(2)) < 30 * min(seconds(300) for _ in range(2))
