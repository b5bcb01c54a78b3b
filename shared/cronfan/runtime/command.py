"""A program as a job's handler."""

import contextlib
import os
import selectors
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

from cronfan.context import Context
from cronfan.errors import ConfigError, CronfanError, Reject
from cronfan.model.json_text import AsWritten, compact_json
from cronfan.model.text import storable
from cronfan.runtime.processes import describe_exit

MAX_OUTPUT_CHARS = 16_000
# Linux refuses to start a program with a longer variable.
_MAX_VARIABLE_BYTES = 128_000
# The leader of the program's process group. Its input ends when the worker dies, however that happens.
_WATCHDOG = 'trap "" TERM INT HUP; read _; rm -f -- "$1"; kill -s KILL 0'


class CommandFailed(CronfanError):
    """The program did not exit with code 0."""


class Command:
    def __init__(
        self,
        job: str,
        command: str | Sequence[str | PathLike[str]],
        *,
        env: Mapping[str, str] | None,
        cwd: str | PathLike[str] | None,
        stdin: str | None,
    ) -> None:
        self.command, self.env, self.cwd, self.stdin = command, dict(env or {}), cwd, stdin
        words = [command.strip()] if isinstance(command, str) else command
        if not isinstance(words, Sequence) or not words or not words[0] or not all(map(_is_word, words)):
            raise ConfigError(f"job {job!r}: the command must be a shell string or a list of arguments")
        for name, value in self.env.items():
            if not isinstance(name, str) or not name or "=" in name or not _is_word(name) or not _is_word(value):
                raise ConfigError(f"job {job!r}: env must map names to strings, which {name!r} does not")
        if (cwd is not None and not _is_word(cwd)) or not isinstance(stdin, str | None):
            raise ConfigError(f"job {job!r}: cwd must be a path, and stdin a string")

    def __call__(self, ctx: Context, payload: AsWritten) -> None:
        shell = self.env.get("SHELL", "/bin/sh")
        arguments = [shell, "-c", self.command] if isinstance(self.command, str) else list(self.command)
        with (
            tempfile.TemporaryFile() as stdin,
            _payload_variables(payload) as payload_variables,
            _process_group(payload_variables["CRONFAN_PAYLOAD_FILE"]) as group,
        ):
            self._refuse_empty_payload(payload_variables)
            stdin.write((self.stdin or "").encode(errors="surrogateescape"))
            stdin.seek(0)
            # Every CRONFAN_ variable is dropped, since the URLs among them hold passwords.
            inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith("CRONFAN_")}
            with subprocess.Popen(
                arguments,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=self.cwd,
                env=inherited | self.env | _item_variables(ctx) | payload_variables,
                process_group=group,
            ) as program:
                output, ended = _follow(program, ctx)
                if not ended:
                    _kill(program, group)
        ctx.exit_code = program.returncode
        ctx.output = storable(output.decode(errors="replace"), MAX_OUTPUT_CHARS, keep_end=True)
        if not ended and not ctx.cancelled:
            raise TimeoutError(f"the command timed out after {ctx.timeout:g} s")
        if program.returncode != 0:
            last_line = ctx.output.strip().rpartition("\n")[2][-200:]
            raise CommandFailed(f"the command {describe_exit(program.returncode)}: {last_line}".removesuffix(": "))

    def _refuse_empty_payload(self, variables: Mapping[str, str]) -> None:
        """A shell would put nothing in the place of the missing variable, and the program might succeed with that."""
        text = str(self.command)
        if "CRONFAN_PAYLOAD" not in variables and "CRONFAN_PAYLOAD" in text and "CRONFAN_PAYLOAD_FILE" not in text:
            raise Reject(
                f"the payload has more than {_MAX_VARIABLE_BYTES:,} bytes, which is too much for $CRONFAN_PAYLOAD: "
                'have the command read "$CRONFAN_PAYLOAD_FILE"'
            )


def _is_word(value: object) -> bool:
    return isinstance(value, str | PathLike) and "\0" not in str(value)


def _item_variables(ctx: Context) -> dict[str, str]:
    period = ctx.period
    return {
        "CRONFAN_JOB": ctx.job,
        "CRONFAN_KEY": ctx.key,
        "CRONFAN_ATTEMPT": str(ctx.attempt),
        "CRONFAN_GROUP": ctx.group or "",
        "CRONFAN_GENERATION": str(ctx.generation),
        "CRONFAN_IDEMPOTENCY_KEY": ctx.idempotency_key,
        "CRONFAN_PERIOD": period.key if period else "",
        "CRONFAN_PERIOD_START": period.start.isoformat() if period else "",
        "CRONFAN_PERIOD_END": period.end.isoformat() if period else "",
        "CRONFAN_SCHEDULED_AT": period.scheduled_at.isoformat() if period else "",
    }


@contextlib.contextmanager
def _payload_variables(payload: Any) -> Iterator[dict[str, str]]:
    text = compact_json(payload)
    descriptor, path = tempfile.mkstemp(prefix="cronfan-payload-")
    try:
        with open(descriptor, "wb") as file:
            fits = file.write(text.encode()) <= _MAX_VARIABLE_BYTES
        yield {"CRONFAN_PAYLOAD_FILE": path} | ({"CRONFAN_PAYLOAD": text} if fits else {})
    finally:
        # The program may have moved or removed it.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


@contextlib.contextmanager
def _process_group(payload_file: str) -> Iterator[int]:
    """A group that is killed, and whose payload file is removed, if this process dies."""
    arguments = ["/bin/sh", "-c", _WATCHDOG, "cronfan-watchdog", payload_file]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, env={"PATH": os.defpath}, process_group=0) as watchdog:
        yield watchdog.pid
        # Only the watchdog goes: like cron, cronfan leaves alone what a finished program put in the background.
        watchdog.kill()


def _kill(program: "subprocess.Popen[bytes]", group: int) -> None:
    # A program such as timeout(1) leaves the group for one of its own, which has the program's id.
    for each in (group, program.pid):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(each, signal.SIGKILL)
    program.kill()


def _follow(program: "subprocess.Popen[bytes]", ctx: Context) -> tuple[bytes, bool]:
    """The end of the program's output, and whether it ended before it timed out or its item was cancelled."""
    assert program.stdout is not None
    deadline = time.monotonic() + (ctx.timeout or float("inf"))
    tail, ended = b"", False
    with selectors.DefaultSelector() as selector:
        selector.register(program.stdout, selectors.EVENT_READ)
        while time.monotonic() < deadline and not ctx.cancelled:
            if not selector.get_map():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    program.wait(0.05)
            elif selector.select(0 if ended else 0.05):
                chunk = os.read(program.stdout.fileno(), 1 << 20)
                tail = (tail + chunk)[-4 * MAX_OUTPUT_CHARS :]
                if not chunk:
                    selector.unregister(program.stdout)
            # A child in the background can keep the pipe open, so one more read after the exit has to do.
            if ended:
                return tail, True
            ended = program.poll() is not None
    return tail, ended
