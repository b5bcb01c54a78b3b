"""What an engine does with a service of a Compose file, done with bubblewrap."""

import json
import os
import subprocess

import psutil

from tests.servers import find_program


class Container:
    """The image's files, read-only, with its own /tmp, processes, host name and network, and no capability."""

    def __init__(self, name, image, service, namespace, hosts_file, log_file):
        assert service["read_only"] and service["init"] and service["cap_drop"] == ["ALL"]
        self.name, self.service, self.namespace, self.log_file = name, service, namespace, log_file
        self._image = image
        scratch = [
            word for folder in (*service["tmpfs"], "/dev/shm") for word in ("--perms", "1777", "--tmpfs", folder)
        ]
        files = [
            "--ro-bind",
            image.files,
            "/",
            "--ro-bind",
            hosts_file,
            "/etc/hosts",
            "--proc",
            "/proc",
            "--dev",
            "/dev",
        ]
        alone = ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", name, "--die-with-parent"]
        reader, writer = os.pipe()
        command = [*namespace.prefix, find_program("bwrap"), *files, *scratch, *alone, "--info-fd", str(writer)]
        with open(log_file, "w") as log, open(reader) as report:
            self.process = subprocess.Popen(
                [*command, *self._as_its_user(service["command"])], stdout=log, stderr=log, pass_fds=[writer]
            )
            os.close(writer)
            self._init = psutil.Process(json.load(report)["child-pid"])

    def execute(self, *command):
        """Like `docker exec`."""
        enter = [find_program("nsenter"), f"--target={self._init.pid}", "--mount", "--net", "--pid", "--uts", "--root"]
        return subprocess.run([*enter, *self._as_its_user(command)], capture_output=True, text=True)

    def is_healthy(self):
        return self.execute(*self.service["healthcheck"]["test"][1:]).returncode == 0

    def stop(self):
        """As the engine's init does, signal only the service's own command. Returns its exit code."""
        self._init.children()[0].terminate()
        return self.process.wait(60)

    def kill(self):
        if self.process.poll() is None:
            self._init.kill()
            self.process.wait()

    def _as_its_user(self, command):
        config = self._image.config
        user, group = config["User"].split(":")
        variables = [
            *config["Env"],
            "HOME=/tmp",
            *(f"{name}={text}" for name, text in self.service["environment"].items()),
        ]
        drop = [f"--reuid={user}", f"--regid={group}", "--clear-groups", "--no-new-privs", "--bounding-set=-all"]
        return [
            "/usr/bin/setpriv",
            *drop,
            "/usr/bin/env",
            "-i",
            f"--chdir={config['WorkingDir']}",
            *variables,
            *command,
        ]
