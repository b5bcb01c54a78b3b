"""The settings of a Django project, if the app has loaded one."""

import sys
from collections.abc import Iterator

from cronfan_tools.doctor.finding import Finding


def check_django() -> Iterator[Finding]:
    if "django.conf" not in sys.modules or not sys.modules["django.conf"].settings.configured:
        return
    from django.db import connection

    mode = connection.settings_dict["OPTIONS"].get("transaction_mode") or ""
    if connection.vendor == "sqlite" and mode.upper() not in ("IMMEDIATE", "EXCLUSIVE"):
        yield Finding(
            "django",
            "warning",
            'Beside cronfan, a transaction of Django\'s that reads and then writes can fail with "database is locked".',
            'Add "OPTIONS": {"transaction_mode": "IMMEDIATE"} to DATABASES["default"].',
        )
