"""cronfan's services connect where Django does, and no less securely."""

import ssl

import pytest
import trustme
from sqlalchemy import create_engine

from cronfan import ConfigError
from cronfan.model import urls
from cronfan.store.dialects.mysql.url import for_pymysql, tls_arguments
from cronfan.store.dialects.postgresql.url import for_libpq
from cronfan_tools.django.database_url import database_url


def url_of(vendor, options=None, **settings):
    blank = {"NAME": "shop", "USER": "", "PASSWORD": "", "HOST": "", "PORT": "", "OPTIONS": options or {}}
    return urls.database_url(database_url(vendor, blank | settings).render_as_string(hide_password=False))


def arguments_of(vendor, options=None, **settings):
    """What the driver is called with."""
    url = (for_libpq if vendor == "postgresql" else for_pymysql)(url_of(vendor, options, **settings))
    return create_engine(url).dialect.create_connect_args(url)[1]


@pytest.mark.parametrize(
    ("settings", "options", "wanted"),
    [
        ({"HOST": "a,b", "PORT": "5432,5433"}, {}, {"host": "a,b", "port": "5432,5433"}),
        ({"HOST": "a,b", "PORT": 6432}, {}, {"host": "a,b", "port": "6432,6432"}),
        ({"HOST": "/run/pg", "PORT": 5433}, {}, {"host": "/run/pg", "port": "5433"}),
        ({"HOST": "::1"}, {"host": "loses", "dbname": "wins"}, {"host": "::1", "dbname": "wins"}),
        ({}, {"host": "a", "user": "u", "password": "p@/%"}, {"host": "a", "user": "u", "password": "p@/%"}),
        ({"NAME": ""}, {"service": "shop", "pool": True, "sslcert": None}, {"service": "shop", "sslcert": None}),
        ({}, {"sslmode": "verify-full", "sslrootcert": "ca"}, {"sslmode": "verify-full", "sslrootcert": "ca"}),
        ({}, {"options": "-ca=b", "assume_role": "the app"}, {"options": r"-ca=b -crole=the\ app"}),
    ],
)
def test_postgresql(settings, options, wanted):
    arguments = arguments_of("postgresql", options, **settings)
    assert {name: arguments.get(name) for name in wanted} == wanted


@pytest.mark.parametrize(
    ("settings", "options", "wanted"),
    [
        ({"HOST": "loses"}, {"host": "a", "port": 3307, "database": "b"}, {"host": "a", "port": 3307, "database": "b"}),
        ({"HOST": "/run/my"}, {"db": "b", "passwd": "p"}, {"unix_socket": "/run/my", "database": "b", "password": "p"}),
        (
            {},
            {"init_command": "SET a='b&c'", "charset": "latin1"},
            {"init_command": "SET a='b&c'", "charset": "utf8mb4"},
        ),
    ],
)
def test_mysql(settings, options, wanted):
    arguments = arguments_of("mysql", options, **settings)
    assert {name: arguments.get(name) for name in wanted} == wanted


def test_mysql_is_verified_at_least_as_django_verifies_it(tmp_path):
    trustme.CA().cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    (file := tmp_path / "my.cnf").write_text(f"[client]\nssl-mode = VERIFY_IDENTITY\nssl-ca = '{ca}'\n")
    name, authority, unverified = (True, ssl.CERT_REQUIRED), (False, ssl.CERT_REQUIRED), (False, ssl.CERT_NONE)
    for options, wanted in [
        ({"ssl_ca": ca, "ssl_verify_identity": True}, name),
        ({"ssl_ca": ca, "ssl_verify_cert": True}, authority),
        ({"ssl": {"ca": ca}}, name),
        ({"ssl": {"ca": ca, "verify_mode": ssl.CERT_REQUIRED}}, name),
        ({"ssl": {"ca": ca, "check_hostname": False}}, authority),
        ({"ssl": {"ca": ca}, "ssl_mode": "VERIFY_CA"}, authority),
        ({"ssl": {"verify_mode": "required"}}, authority),
        ({"ssl": {"check_hostname": False}}, unverified),
        ({"ssl_mode": "REQUIRED"}, unverified),
        ({"read_default_file": file}, name),
    ]:
        context = tls_arguments(url_of("mysql", options))["ssl"]
        assert (context.check_hostname, context.verify_mode) == wanted, options


@pytest.mark.parametrize(
    ("vendor", "settings", "options", "words"),
    [
        ("postgresql", {"HOST": "a", "PORT": "5432,5433"}, {}, "one for each HOST"),
        ("mysql", {"PORT": "3306,3307"}, {}, "one number"),
        ("mysql", {}, {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "Give TLS as ssl_ca"),
        ("mysql", {}, {"ssl": {"crl": "revoked.pem"}}, "ssl_crl"),
        ("mysql", {}, {"server_public_key_path": "key.pem"}, "server_public_key_path"),
    ],
)
def test_what_cannot_be_translated_is_refused(vendor, settings, options, words):
    with pytest.raises(ConfigError, match=words):
        url_of(vendor, options, **settings)


def test_a_password_among_the_options_is_hidden_and_a_sqlite_uri_is_its_file():
    assert "secret" not in str(url_of("postgresql", {"user": "u", "password": "secret"}))
    assert url_of("sqlite", NAME="file:/data/my%20shop.db?mode=rwc").database == "/data/my shop.db"
