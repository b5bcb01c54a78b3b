import json
import logging
import shlex
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from cronfan import App, ConfigError
from cronfan.broker import messages
from cronfan.errors import SetupError
from cronfan.model import urls
from cronfan.runtime.logs import JsonFormatter, TextFormatter


@pytest.mark.parametrize(
    ("pasted", "driver", "password"),
    [
        ("postgres://u:p@db/shop", "postgresql+psycopg", "p"),
        (" postgresql+asyncpg://u:p%40ss%2F@db:5432/shop?sslmode=require\n", "postgresql+psycopg", "p@ss/"),
        ("postgresql://u:p@ss/w#rd@db/shop", "postgresql+psycopg", "p@ss/w#rd"),
        ("postgresql://u:p@db/shop?application_name=a@b", "postgresql+psycopg", "p"),
        ("mysql://u:p@db/shop", "mysql+pymysql", "p"),
        ("mariadb+mariadbconnector://u@db/shop", "mysql+pymysql", None),
    ],
)
def test_database_urls_as_people_paste_them(pasted, driver, password):
    url = urls.database_url(pasted)

    assert (url.drivername, url.password, url.host, url.database) == (driver, password, "db", "shop")


def test_broker_urls_as_people_paste_them():
    pasted = "amqp://a//, pyamqp://u:p@s,s@b:5673/;amqps://u:p%2F@c/shop?heartbeat=5 amqp://d/%2F"

    assert urls.broker_urls(pasted) == [
        "amqp://a/%2F",
        "amqp://u:p%40s%2Cs@b:5673/%2F",
        "amqps://u:p%2F@c/shop?heartbeat=5",
        "amqp://d/%2F",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"database_url": "oracle://u:s3cret@db/x"}, "CRONFAN_DATABASE_URL"),
        ({"database_url": "postgres://u:s3cret@db:port/x"}, "CRONFAN_DATABASE_URL"),
        ({"database_url": "sqlite://"}, "SQLite file"),
        ({"broker_url": "redis://u:s3cret@cache"}, "CRONFAN_BROKER_URL"),
        ({"lease_seconds": 0}, "CRONFAN_LEASE_SECONDS"),
        ({"databse_url": "postgres://u:s3cret@db/x"}, "did you mean 'database_url'"),
    ],
)
def test_a_wrong_setting_is_named_without_its_password(settings, message):
    with pytest.raises(ConfigError, match=message) as caught:
        App(**settings)

    assert "s3cret" not in str(caught.value)


def test_urls_come_from_secret_files_and_keywords_win(tmp_path, monkeypatch):
    (tmp_path / "url").write_text("postgres://u:s3cret@db/shop\r\n", encoding="utf-8-sig")
    monkeypatch.setenv("CRONFAN_DATABASE_URL_FILE", str(tmp_path / "url"))
    monkeypatch.setenv("CRONFAN_BROKER_URL", "amqp://mq")

    assert App().settings.database_url == "postgres://u:s3cret@db/shop"
    assert "s3cret" not in repr(App().settings)
    assert (App().settings.broker_url, App(broker_url="").settings.broker_url) == ("amqp://mq", "")
    monkeypatch.setenv("CRONFAN_DATABASE_URL", "sqlite:///x.db")
    with pytest.raises(ConfigError, match="not both"):
        App()


def test_enqueue_creates_no_sqlite_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(SetupError, match="CRONFAN_DATABASE_URL"):
        App().job("a")(lambda ctx: None).enqueue()

    assert list(tmp_path.iterdir()) == []


def test_log_lines_hide_passwords_and_obey_no_escapes():
    record = logging.makeLogRecord(
        {"msg": "at amqp://u:s3cret@mq\n\x1b[2J", "key": "\x1b]0;x\x07", "levelname": "INFO"}
    )

    text, line = TextFormatter().format(record), JsonFormatter().format(record)

    assert text.endswith("at amqp://u:***@mq\\n\\x1b[2J  key=\\x1b]0;x\\x07")
    assert json.loads(line)["message"] == "at amqp://u:***@mq\n\x1b[2J" and line.isprintable()


def test_a_redacted_log_line_is_still_json():
    record = logging.makeLogRecord({"url": "postgres://db/shop?password=s3cret", "msg": "x", "levelname": "INFO"})

    assert json.loads(JsonFormatter().format(record))["url"] == "postgres://db/shop?password=***"


def dead_item(key, payload=None):
    died = {"attempts": 1, "last_error": "é" * 2000, "finished_at": datetime.now(UTC)}
    return SimpleNamespace(id=7, job="bill", period="2026-03", key=key, payload=payload, **died)


@pytest.mark.parametrize("key", ["4711", "a b; $(reboot) `x` é", "it's", 'a"b', "a\\", "-rf", "a\nb", "\x1b[201~"])
def test_the_retry_command_is_safe_to_paste_from_raw_json(key):
    raw = next(line for line in messages.dead_letter(dead_item(key), None).decode().split("\n") if '"retry"' in line)

    words = shlex.split(raw.removeprefix('  "retry": "').removesuffix('",'))

    assert words[:3] == ["cronfan", "retry", "bill"]
    assert words[3:] in (["--period", "2026-03", "--key", key], ["--id", "7"])
    assert ("--key" in words) == (key[0] == "4" or "reboot" in key)


def test_a_dead_letter_fits_the_management_ui_and_a_prompt_is_plain_json():
    assert len(messages.dead_letter(dead_item("k", "🙂" * 200_000), "🙂" * 16_000)) < 50_000
    prompt = messages.work_message(7, "bill", None, 'é"')
    assert json.loads(prompt) == {"v": 1, "id": 7, "job": "bill", "period": None, "key": 'é"'}
    bodies = [prompt, b'{"id": 8, "v": 2}', b"\x80", b"", b"[]", b'{"id": true}', b"[" * 100_000]
    assert [messages.item_id_of(body) for body in bodies] == [7, 8, None, None, None, None, None]
