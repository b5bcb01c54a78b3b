"""Database URLs as apps and providers write them, and TLS."""

import os
import ssl

import pytest
import trustme
from sqlalchemy.exc import DBAPIError

from cronfan.errors import ConfigError
from cronfan.model.urls import database_url
from cronfan.store.dialects.mysql.url import for_pymysql, tls_arguments
from cronfan.store.dialects.postgresql.url import for_libpq
from cronfan.store.schema import formats
from cronfan_tools.cli import main
from tests import servers
from tests.connections.kit import sql
from tests.support.waiting import wait_for


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("ssl=require&prepared_statement_cache_size=0", {"sslmode": "require"}),
        ("ssl=true&timeout=5", {"sslmode": "verify-full", "connect_timeout": "5"}),
        ("sslmode=verify-full&ssl=true", {"sslmode": "verify-full"}),
        ("ssl", {"sslmode": "verify-full"}),
        ("ssl=&pgbouncer=true", {"sslmode": "verify-full"}),
        ("ssl=true&sslmode=require", {"sslmode": "require"}),
        ("sslmode=require&sslaccept=strict", {"sslmode": "verify-full"}),
        ("ssl=verify-ca&sslmode=prefer&ssl-mode=disable", {"sslmode": "verify-ca"}),
        ("sslmode=no-verify", {"sslmode": "require"}),
        ("sslmode=require&supa=base-pooler.x&pgbouncer=true&schema=public", {"sslmode": "require"}),
        ("channel_binding=require&options=endpoint%3Dep-1", {"channel_binding": "require", "options": "endpoint=ep-1"}),
        ("options=-cjit%3Doff&schema=Jobs", {"options": '-cjit=off -csearch_path="Jobs"'}),
        ("host=/cloudsql/shop:eu:db", {"host": "/cloudsql/shop:eu:db"}),
        ("host=a:1&host=b:2&target_session_attrs=primary", {"host": ("a:1", "b:2"), "target_session_attrs": "primary"}),
    ],
)
def test_postgresql_parameters_are_translated(written, meant):
    assert for_libpq(database_url(f"postgresql+asyncpg://u:p@db/shop?{written}")).query == meant


@pytest.mark.parametrize(
    ("written", "checks_authority", "checks_host"),
    [
        ("ssl-mode=REQUIRED", False, False),
        ("useSSL=true&serverTimezone=UTC", False, False),
        ("ssl=true", True, True),
        ("ssl=true&ssl-mode=REQUIRED", False, False),
        ("sslMode=VERIFY_CA", True, False),
        ("sslaccept=strict", True, True),
        ("tls=true&parseTime=true", True, True),
        ("ssl_verify_cert=true&ssl_verify_identity=true", True, True),
    ],
)
def test_mysql_parameters_are_translated(written, checks_authority, checks_host):
    url = database_url(f"mysql://u:p@db/shop?{written}")
    context = tls_arguments(url)["ssl"]

    assert for_pymysql(url).query == {"charset": "utf8mb4"}
    assert (context.verify_mode == ssl.CERT_REQUIRED, context.check_hostname) == (checks_authority, checks_host)


@pytest.mark.parametrize(
    ("kind", "scheme", "parameters"),
    [
        ("postgres", "postgresql+asyncpg", "ssl=disable&statement_cache_size=0&timeout=20"),
        ("postgres", "postgres", "schema=public&connection_limit=5&ApplicationName=shop"),
        ("mysql", "mysql", "ssl-mode=REQUIRED"),
        ("mysql", "mysql+aiomysql", "charset=utf8&reconnect=true&ssl=false&connect_timeout=20"),
    ],
)
def test_a_url_as_its_provider_writes_it_connects(new_database, open_database, kind, scheme, parameters):
    database = open_database(f"{scheme}://{new_database(kind).partition('://')[2]}?{parameters}")

    assert sql(database, "SELECT 1") == [(1,)]


@pytest.mark.parametrize("command", ["migrate", "status", "doctor"])
@pytest.mark.parametrize(
    ("scheme", "parameters", "message"),
    [
        ("postgres", "sslmod=s3cret", "'sslmod', which PostgreSQL's client does not know (did you mean 'sslmode'?)"),
        ("postgres", "ssl=s3cret", "for 'ssl'. Write sslmode="),
        ("mysql", 'ssl={"rejectUnauthorized":true}', "for 'ssl'. Write ssl-mode="),
        ("mysql", "unixsocket=s3cret", "(did you mean 'unix_socket'?)"),
        ("mysql", "ssl_ca=missing.pem", "Cannot use ssl_ca of CRONFAN_DATABASE_URL"),
    ],
)
def test_a_parameter_that_cannot_work_is_named(monkeypatch, capsys, command, scheme, parameters, message):
    url = f"{scheme}://u:s3cret@127.0.0.1:{servers.free_port()}/shop?{parameters}"
    monkeypatch.setenv("CRONFAN_DATABASE_URL", url)

    with pytest.raises(SystemExit) as ended:
        main([command])

    said = " ".join("".join(capsys.readouterr()).split())
    assert ended.value.code == 1 and message in said and "s3cret" not in said


@pytest.mark.parametrize(("kind", "parameters"), [("mariadb", "ssl-mode=REQUIRED"), ("postgres", "ssl=true")])
def test_required_tls_is_not_given_up_for_a_server_without_it(new_database, open_database, kind, parameters):
    with pytest.raises(DBAPIError, match=r"SSL (is|was) required"):
        sql(open_database(f"{new_database(kind)}?{parameters}"), "SELECT 1")


@pytest.mark.ci
def test_mysql_checks_both_the_authority_and_the_host(open_database):
    with servers.MySQL() as server:
        url = server.create_database()
        ours, foreign, certificate = (server.folder / f"{name}.pem" for name in ("ours", "foreign", "certificate"))
        authority = trustme.CA()
        authority.cert_pem.write_to_path(ours)
        trustme.CA().cert_pem.write_to_path(foreign)
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(certificate)
        admin = open_database(url)
        sql(admin, f"SET GLOBAL ssl_ca = '{ours}', GLOBAL ssl_cert = '{certificate}', GLOBAL ssl_key = '{certificate}'")
        sql(admin, "ALTER INSTANCE RELOAD TLS")

        def cipher(host, parameters):
            database = open_database(f"{url.replace('127.0.0.1', host)}?{parameters}")
            return sql(database, "SHOW SESSION STATUS LIKE 'Ssl_cipher'")[0][1]

        for spelling in ("", "&ssl_verify_identity=true", "&ssl-mode=VERIFY_IDENTITY", "&ssl=true"):
            assert cipher("localhost", f"ssl_ca={ours}{spelling}")
            with pytest.raises(DBAPIError, match="mismatch"):
                cipher("127.0.0.1", f"ssl_ca={ours}{spelling}")
            with pytest.raises(DBAPIError, match="CERTIFICATE_VERIFY_FAILED"):
                cipher("localhost", f"ssl_ca={foreign}{spelling}")
        for spelling in ("ssl-mode=VERIFY_CA", "ssl_verify_cert=true", "ssl_check_hostname=false"):
            assert cipher("127.0.0.1", f"ssl-ca={ours}&{spelling}")
            with pytest.raises(DBAPIError, match="CERTIFICATE_VERIFY_FAILED"):
                cipher("127.0.0.1", f"ssl-ca={foreign}&{spelling}")
        with pytest.raises(DBAPIError, match="CERTIFICATE_VERIFY_FAILED"):
            cipher("localhost", "ssl_verify_identity=true")
        with pytest.raises(ConfigError, match="ssl_cert"):
            cipher("localhost", f"ssl_cert={ours}")
        assert cipher("127.0.0.1", "ssl-mode=REQUIRED") and not cipher("127.0.0.1", "ssl-mode=DISABLED")


@pytest.mark.ci
def test_postgresql_s_ssl_true_checks_both_the_authority_and_the_host(open_database, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    with servers.Postgres() as server:
        url = server.create_database()
        ours, foreign, certificate = (server.folder / f"{name}.pem" for name in ("ours", "foreign", "certificate"))
        authority = trustme.CA()
        authority.cert_pem.write_to_path(ours)
        trustme.CA().cert_pem.write_to_path(foreign)
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(certificate)
        certificate.chmod(0o600)
        os.chown(certificate, server.folder.stat().st_uid, -1)
        for name, value in {"ssl_cert_file": certificate, "ssl_key_file": certificate, "ssl": "on"}.items():
            server._execute(f"ALTER SYSTEM SET {name} = '{value}'")
        server._execute("SELECT pg_reload_conf()")
        wait_for(lambda: server._execute("SHOW ssl") == "on", 60)

        def is_encrypted(host, parameters):
            database = open_database(f"{url.replace('127.0.0.1', host)}?{parameters}")
            return sql(database, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")[0][0]

        assert is_encrypted("localhost", f"ssl=true&sslrootcert={ours}") and is_encrypted(
            "localhost", "sslmode=require"
        )
        for host, parameters, why in [
            ("localhost", "ssl=true", "root certificate file"),
            ("localhost", f"ssl=true&sslrootcert={foreign}", "certificate verify failed"),
            ("127.0.0.1", f"ssl=true&sslrootcert={ours}", "does not match host name"),
        ]:
            with pytest.raises(DBAPIError, match=why):
                is_encrypted(host, parameters)


@pytest.mark.ci
def test_a_schema_that_the_pooler_drops_is_an_error(shared_server, new_database, open_database):
    direct = open_database(url := new_database("postgres"))
    sql(direct, 'CREATE SCHEMA "My Jobs"')
    places = "SELECT schemaname FROM pg_tables WHERE tablename = 'cronfan_items'"
    spellings = ("schema=My Jobs", 'currentSchema="My Jobs",public', 'options=-c search_path%3D"My\\ Jobs"')
    with servers.PgBouncer(shared_server("postgres"), "ignore_startup_parameters = options,search_path") as pooler:
        for spelling in spellings:
            with pytest.raises(ConfigError, match=r"PgBouncer has dropped.*ALTER ROLE"):
                formats.migrate(open_database(f"{pooler.url_for(url)}?{spelling}"))
            assert sql(open_database(f"{url}?{spelling}"), "SELECT current_schema()") == [("My Jobs",)]
    assert sql(direct, places) == []

    sql(direct, f'ALTER ROLE CURRENT_USER IN DATABASE {url.rpartition("/")[2]} SET search_path = "My Jobs"')
    with servers.PgBouncer(shared_server("postgres"), "ignore_startup_parameters = options,search_path") as pooler:
        formats.migrate(open_database(f"{pooler.url_for(url)}?{spellings[0]}"))
    assert sql(direct, places) == [("My Jobs",)]
