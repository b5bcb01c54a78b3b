"""Child processes that never outlive their parent.

They are fresh interpreters, not forks, so a connection that the app opened on import is never shared.
"""

import atexit
import contextlib
import ctypes
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

_PR_SET_PDEATHSIG = 1
# With the default shutdown grace of 25 s, this still ends inside the 30 s that Kubernetes and others allow.
_EXIT_HANDLER_SECONDS = 4


def process_name(pid: int | None = None) -> str:
    return f"{socket.gethostname()}:{pid or os.getpid()}"


def new_id() -> int:
    """An id for a process or a claim. Being random, it is not reused even after a database restore."""
    return int.from_bytes(os.urandom(8)) >> 1


def spawn(module: str, arguments: dict[str, Any], *, share: Sequence[int] = ()) -> "subprocess.Popen[bytes]":
    """Run a module that starts by calling `adopt`. Linux ends it with the calling thread, so use a lasting one."""
    arguments = {**arguments, "parent": os.getpid()}
    # -P keeps the current folder off the path until the app is loaded, as it is in the parent.
    command = [sys.executable, "-P", "-m", module, json.dumps(arguments)]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=share)


def adopt() -> dict[str, Any]:
    """In a child: tie this process to its parent's life, and return the parent's arguments."""
    arguments: dict[str, Any] = json.loads(sys.argv[1])

    def watch() -> None:
        pause = threading.Event()
        while os.getppid() == arguments["parent"]:
            pause.wait(5 if signalled else 0.5)
        os._exit(1)

    # Unlike a thread, this also works while a handler holds the GIL or the process is stopped.
    signalled = sys.platform == "linux" and ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL) == 0
    threading.Thread(target=watch, name="cronfan-parent", daemon=True).start()
    return arguments


def on_stop_signals(action: Callable[[], object]) -> None:
    """Call `action`, in a thread of its own, on SIGTERM and SIGINT."""
    # A signal handler that took a lock could deadlock with the code that it interrupts.
    reader, writer = os.pipe()

    def relay() -> None:
        while os.read(reader, 1):
            action()

    threading.Thread(target=relay, name="cronfan-signals", daemon=True).start()
    catch_stop_signals(lambda *_: os.write(writer, b"!"))


def catch_stop_signals(handler: Callable[..., object]) -> None:
    """In this process only. A process that user code forks must die of SIGTERM, and not pass it on to this one."""
    for number in (signal.SIGTERM, signal.SIGINT):
        os.register_at_fork(after_in_child=partial(signal.signal, number, signal.signal(number, handler)))


def exit_now(code: int) -> NoReturn:
    """End the process without waiting for threads, which is the only way to stop a blocked handler."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(code)


def exit_after_cleanup(code: int) -> NoReturn:
    """`exit_now`, after the app's exit handlers, which send its last spans and error reports, have had a moment."""
    # `sys.exit` would first wait for the app's threads, and one that never ends would keep the handlers from running.
    deadline = threading.Timer(_EXIT_HANDLER_SECONDS, os._exit, [code])
    deadline.start()
    atexit._run_exitfuncs()
    exit_now(code)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by {signal.Signals(-code).name if -code in set(signal.Signals) else f'signal {-code}'}"


def tune_interpreter() -> None:
    """For a service whose modules are imported, and which is about to move items by the thousand."""
    # Otherwise the garbage collector would walk every imported module again every few batches, and each batch often.
    gc.freeze()
    gc.set_threshold(max(gc.get_threshold()[0], 10_000) if gc.get_threshold()[0] else 0)
    # A thread that has the database's answer would else wait 5 ms for a busy one, at every statement.
    sys.setswitchinterval(0.001)
