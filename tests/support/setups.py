import pytest

EVERY_SETUP = [
    f"{database}{broker}" for database in ("sqlite", "postgres", "mysql", "mariadb") for broker in ("", "+rabbitmq")
]


def setups(*usual, also=EVERY_SETUP):
    """Parametrize `setup`: those named run in CI, and the rest of `also` are the long matrix."""
    long = [pytest.param(setup, marks=pytest.mark.long) for setup in also if setup not in usual]
    return pytest.mark.parametrize("setup", [*usual, *long])
