"""Settings, from CRONFAN_* variables and keyword arguments."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from cronfan.errors import ConfigError, did_you_mean
from cronfan.model import urls

_MAX_SECRET_CHARS = 10_000

Seconds = Annotated[
    float,
    BeforeValidator(lambda value: value.total_seconds() if hasattr(value, "total_seconds") else value),
    Field(allow_inf_nan=False, le=86400),
]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CRONFAN_", env_ignore_empty=True, frozen=True)

    database_url: str = Field(default="sqlite:///cronfan.db", repr=False)
    database_timeout_seconds: Annotated[Seconds, Field(ge=1)] | None = None
    broker_url: str = Field(default="", repr=False)
    broker_management_url: str = Field(default="", repr=False)
    broker_ca_file: Path | None = None
    broker_cert_file: Path | None = None
    broker_key_file: Path | None = None
    broker_window: int = Field(default=10_000, ge=1)
    namespace: str = Field(default="cronfan", pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    lease_seconds: Seconds = Field(default=15, ge=1)
    poll_seconds: Seconds = Field(default=0.2, gt=0)
    notify: bool = True
    shutdown_grace_seconds: Seconds = Field(default=25, ge=0)
    processes: int = Field(default=1, ge=1)
    threads: int = Field(default=8, ge=1)
    tasks: int | None = Field(default=None, ge=1, le=10_000)
    isolation_processes: int = Field(default=4, ge=1)
    source_processes: int = Field(default=4, ge=1)
    atomic: bool | None = None
    alert_urls: str = Field(default="", repr=False)
    web_url: str = Field(default="", pattern=r"^(https?://[^\s?#@]+)?$")
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(lambda level: str(level).lower())
    ] = "info"
    log_format: Literal["auto", "text", "json"] = "auto"
    health_dir: Path | None = None


def read_secret(variable: str) -> str | None:
    """The value of a variable, or the content of the file that `<variable>_FILE` names."""
    value, path = os.environ.get(variable), os.environ.get(f"{variable}_FILE")
    if not path:
        return value or None
    if value:
        raise ConfigError(f"Set {variable} or {variable}_FILE, not both")
    try:
        with open(path, encoding="utf-8-sig") as file:
            value = file.read(_MAX_SECRET_CHARS + 1)
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
        raise ConfigError(f"{variable}_FILE names a file that cannot be read: {reason}") from None
    if len(value) > _MAX_SECRET_CHARS:
        raise ConfigError(f"{variable}_FILE names a file of more than {_MAX_SECRET_CHARS:,} characters")
    if not value.strip():
        raise ConfigError(f"{variable}_FILE names an empty file")
    return value.strip()


def load_settings(**overrides: Any) -> Settings:
    """Keyword arguments win over the environment; None counts as not given."""
    for name in overrides:
        if name not in Settings.model_fields:
            raise ConfigError(f"There is no setting {name!r}{did_you_mean(name, Settings.model_fields)}")
    given = {name: value for name, value in overrides.items() if value is not None}
    for name in ("database_url", "broker_url", "alert_urls"):
        if name not in given and (secret := read_secret(f"CRONFAN_{name.upper()}")):
            given[name] = secret
    if hasattr(given.get("database_url"), "render_as_string"):
        given["database_url"] = given["database_url"].render_as_string(hide_password=False)
    try:
        settings = Settings(**given)
    except ValidationError as error:
        problems = (f"CRONFAN_{str(problem['loc'][0]).upper()}: {problem['msg']}" for problem in error.errors())
        raise ConfigError("; ".join(problems)) from None
    urls.database_url(settings.database_url)
    if settings.broker_url:
        urls.broker_urls(settings.broker_url)
    return settings
