"""The peers' own Python environment, installed once into the cache folder."""

import functools
import hashlib
import subprocess
import sys

from tests.servers import Unavailable
from tests.servers.programs import cached

REQUIREMENTS = (
    "celery==5.7.0",
    "kombu==5.7.0",
    "dramatiq==2.2.1",
    "pika==1.5.2",
    "pgqueuer==1.6.0",
    "asyncpg==0.32.0",
    "uvloop==0.24.0",
    "procrastinate==3.10.0",
    "dbos==3.9.0",
    "psycopg[binary]==3.3.11",
    "sqlalchemy==2.1.10",
)


@functools.cache
def peer_python():
    build = hashlib.sha256(repr([REQUIREMENTS, sys.version, sys.base_prefix]).encode()).hexdigest()[:12]
    return cached(f"peers-{build}", _install) / "bin" / "python"


def _install(folder):
    print("Installing the peers, once.", file=sys.stderr)
    for command in (
        [sys.executable, "-m", "venv", folder],
        [folder / "bin" / "python", "-m", "pip", "install", "--quiet", *REQUIREMENTS],
    ):
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise Unavailable(f"Could not install the peers:\n{(result.stdout + result.stderr)[-2000:]}")
