"""Tracebacks as people read them: from the first frame of their own code."""

import re
from importlib.util import find_spec
from pathlib import Path

# A frame with the lines of source under it. In an exception group, each line has a margin.
_FRAME = re.compile(r'^([ |]*)File "([^"\n]*)", line \d+, in .*\n(?:\1  .*\n)*', re.MULTILINE)
_FRAMES = re.compile(r"(?<=Traceback \(most recent call last\):\n)(?:[ |]* File .*\n(?:[ |]*    (?!\+).*\n)*)+")
_IN_PACKAGE = re.compile(r".*/(cronfan(?:_worker|_scheduler|_tools)?)/(?!demo/)(.*)")
_OF_PYTHON = re.compile(r"<frozen |.*/lib/python[\d.]+/(?!site-packages|dist-packages)")


def users_first(traceback: str) -> str:
    """Without the frames through which cronfan called the handler or source. If it has no others, they stay."""
    return _FRAMES.sub(lambda frames: _from_users_frame(frames[0]), traceback)


def _from_users_frame(frames: str) -> str:
    is_called_by_cronfan = False
    for frame in _FRAME.finditer(frames):
        if _is_cronfans(frame[2]):
            is_called_by_cronfan = True
        elif not _OF_PYTHON.match(frame[2]):
            return frames[frame.start() :] if is_called_by_cronfan else frames
    return frames


def _is_cronfans(path: str) -> bool:
    """The path is another machine's, and a user's code may lie in a folder called cronfan too."""
    found = _IN_PACKAGE.fullmatch(path)
    spec = find_spec(found[1]) if found else None
    return bool(found and spec and spec.origin and Path(spec.origin).parent.joinpath(found[2][:200]).is_file())
