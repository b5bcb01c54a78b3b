"""A small file system that a test can fill. Mounting it takes root."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from .programs import Unavailable, find_program
from .server import Service


class SmallDisk(Service):
    def __init__(self, megabytes):
        self.folder = Path(tempfile.mkdtemp(prefix="cronfan-disk-"))
        self._megabytes = megabytes

    def start(self):
        command = [find_program("mount"), "-t", "tmpfs", "-o", f"size={self._megabytes}m", "none", self.folder]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise Unavailable(f"Cannot mount a tmpfs: {done.stderr}")
        return self

    def fill(self):
        with contextlib.suppress(OSError), open(self.folder / "ballast", "ab", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))

    def free(self):
        (self.folder / "ballast").unlink()

    def close(self):
        if self.folder.is_mount():
            subprocess.run([find_program("umount"), "--lazy", self.folder], check=True)
        self.folder.rmdir()
