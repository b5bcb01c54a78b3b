"""Errors and logs keep what explains a failure, and lose what could be a secret."""

import io
import logging
import time

import pytest
from sqlalchemy import Enum, bindparam, create_engine, select
from sqlalchemy.exc import StatementError

from cronfan.model.masking import hide_passwords, redact
from cronfan.model.text import error_text, storable, traceback_text
from cronfan.runtime import logs


@pytest.mark.parametrize(
    "text",
    [
        "Client error '401' for url 'https://pay.example/v1?api_key=SECRET&page=SECRET'",
        "Max retries exceeded with url: /v1?sig=SECRET (Caused by NewConnectionError)",
        "GET https://pay.example/?filter[a]=SECRET&amp;k=SECRET, then gave up",
        '{"url":"https://pay.example/#access_token=SECRET","status":401}',
        "cloning https://SECRET@git.example/shop and amqp://shop:SECRET@mq",
        "cannot open host=db user=shop password=SECRET dbname=shop",
        "Driver={ODBC 18};Server=db;Uid=shop;Pwd=SECRET;Encrypt=yes",
        "AccountName=shop;AccountKey=SECRET;EndpointSuffix=example",
        '{"client_secret": "SECRET", "db": "shop"}',
        "mysqldump --password=SECRET shop",
        "Authorization: Bearer SECRET was refused",
        "IntegrityError: no\n[SQL: INSERT INTO t VALUES (?)]\n[parameters: SECRET]\n(Background)",
        "DETAIL:  Key (lower(email), n)=(SECRET) already exists.",
        "DETAIL:  Failing row contains (SECRET).",
        'invalid input syntax for type integer: "SECRET"',
        "syntax error\nLINE 1: SECRET\n  ^",
        "(1062, \"Duplicate entry 'SECRET' for key 'cards.number'\")",
        "(1366, \"Incorrect integer value: 'SECRET' for column 'n' at row 1\")",
    ],
)
@pytest.mark.parametrize("secret", ["hunter2", "a+b%2F=", "it's.1"])
def test_only_the_secret_is_hidden(text, secret):
    if "Bearer" in text:
        secret = secret.replace("%", "").replace("'", "")
    masked = text.replace("SECRET", "***")

    assert redact(text.replace("SECRET", secret)) == masked == redact(masked)


@pytest.mark.parametrize(
    "text",
    [
        r"host=db password='hunter2 \' hunter2' dbname=shop",
        "host=db password = hunter2 dbname=shop",
        "Server=db;Password=hunter2 hunter2;Database=shop",
        "Server=db;PWD={hunter2;}}hunter2};Database=shop",
        "{'password': 'hunter2', 'Authorization': 'Basic hunter2', 'db': 'shop'}",
        "https://hunter2:@git.example/shop",
    ],
)
def test_a_quoted_secret_is_hidden_whole(text):
    assert "hunter2" not in redact(text) and "shop" in redact(text)


@pytest.mark.parametrize(
    "text",
    [
        "Is it https://pay.example/v1/charges/7? a=1 & b=2",
        "token = sign_in(user)",
        "KeyError: 'password'",
        'password authentication failed for user "shop"',
        "PWD=/srv/shop",
        "mail to https://pay.example/@shop or a@example.com",
    ],
)
def test_other_text_stays(text):
    assert redact(text) == text


def test_users_data_loses_only_its_passwords():
    assert hide_passwords("https://u:hunter2@shop.example/?page=2") == "https://u:***@shop.example/?page=2"


def test_a_cut_uncovers_no_secret():
    text = f"[parameters: ({'hunter2 ' * 2000})]"

    assert storable(text, 100) == "[parameters: ***" and storable(text, 100, keep_end=True) == "[parameters: ***]"


def test_masking_takes_time_in_proportion_to_the_text():
    began = time.process_time()
    for piece in ("?a", "?a=.", "Key (", "://a", "; ", "token='\\", "a", "password=)", "Duplicate entry '"):
        redact(piece * 10_000)
    assert time.process_time() - began < 5


def test_a_parameter_is_hidden_in_whatever_words_quote_it():
    with create_engine("sqlite://").connect() as connection, pytest.raises(StatementError) as failure:
        connection.execute(select(bindparam("kind", type_=Enum("a", validate_strings=True))), {"kind": "hunter" + "2"})

    assert "'***' is not among the defined enum values" in error_text(failure.value)
    assert "hunter2" not in traceback_text(ExceptionGroup("both", [failure.value]))


def test_the_app_s_own_handler_gets_masked_records():
    handler, url = logging.StreamHandler(stream := io.StringIO()), "https://pay.example/?key=hunter2"
    handler.setFormatter(logging.Formatter("%(message)s %(call)s"))
    handler.addFilter(logs._mask)
    error = ValueError(url)
    fields = {"msg": "GET %s", "args": (url,), "call": {"url": url}, "exc_info": (ValueError, error, None)}

    handler.handle(record := logging.makeLogRecord(fields))

    assert stream.getvalue().count("https://pay.example/?key=***") == 3
    assert "hunter2" not in stream.getvalue() + handler.formatter.formatException(record.exc_info)
