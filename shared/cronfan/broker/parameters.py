"""Turning a broker URL into pika's connection parameters. No message here repeats a value from the URL."""

import ssl
from urllib.parse import parse_qsl, urlencode, urlsplit

import pika

from cronfan.errors import ConfigError, did_you_mean
from cronfan.settings import Settings

_DEFAULTS = {"heartbeat": 10, "blocked_connection_timeout": 300, "socket_timeout": 5, "stack_timeout": 10}
_PIKA_OPTIONS = (
    *_DEFAULTS,
    *("channel_max", "client_properties", "connection_attempts", "frame_max", "locale"),
    *("max_inbound_message_body_size", "retry_delay", "ssl_options", "tcp_options"),
)
# RabbitMQ's own names for the TLS files in a URL, and the settings that they stand for.
_TLS_FILES = {"cacertfile": "broker_ca_file", "certfile": "broker_cert_file", "keyfile": "broker_key_file"}
_MAX_TLS_FILE_BYTES = 1024 * 1024
_OWN_OPTIONS = (*_TLS_FILES, "server_name_indication", "connection_timeout")
# What other clients call the same things.
_OTHER_NAMES = {
    "cafile": "cacertfile",
    "ssl_ca_certs": "cacertfile",
    "ssl_certfile": "certfile",
    "ssl_keyfile": "keyfile",
    "channelMax": "channel_max",
    "frameMax": "frame_max",
    "heartbeat_interval": "heartbeat",
}
_ALWAYS_VERIFIED = "the broker's certificate is always checked. Remove it, and name a private CA with cacertfile="
# Options of other clients that cronfan cannot change: the values that ask for what it does, and advice for the rest.
_FIXED = {
    "verify": (("verify_peer",), _ALWAYS_VERIFIED),
    "ssl_cert_reqs": (("required", "cert_required"), _ALWAYS_VERIFIED),
    "no_verify_ssl": (("0", "false"), _ALWAYS_VERIFIED),
    "ssl": (("1", "true"), "the scheme decides about TLS. Remove it, and write amqp:// or amqps://"),
    "fail_if_no_peer_cert": (("true", "false"), "it is an option for servers. Remove it"),
    "auth_mechanism": (("plain", "amqplain"), "cronfan signs in with a user and password. Remove it, and give those"),
}
# OpenSSL's codes for what only strict checking refuses, such as a CA without the keyUsage extension.
_STRICT_CHECKS = range(78, 95)
_STRICT_REMEDY = (
    "Python 3.13 and later check certificates strictly: issue the CA's again with "
    "`-addext keyUsage=critical,keyCertSign`, and the broker's with an authorityKeyIdentifier"
)
_ASK_FOR_TLS = ("verify", "ssl_cert_reqs", "ssl", "ssl_options", "server_name_indication", *_TLS_FILES)


def connection_parameters(url: str, settings: Settings, name: str) -> pika.URLParameters:
    parts = urlsplit(url)
    options = _options(url)
    for option, value in options.items():
        _check(option, value, secure=parts.scheme == "amqps")
    for_pika = _DEFAULTS | {option: value for option, value in options.items() if option in _PIKA_OPTIONS}
    parameters = pika.URLParameters(parts._replace(query=urlencode(for_pika)).geturl())
    if "connection_timeout" in options:
        parameters.socket_timeout = parameters.stack_timeout = int(options["connection_timeout"]) / 1000
    parameters.client_properties = {"connection_name": f"cronfan {name}"}
    if parts.scheme == "amqps" and "ssl_options" not in options:
        host = options.get("server_name_indication", parameters.host)
        parameters.ssl_options = pika.SSLOptions(tls_context(url, settings), host)
    return parameters


def _options(url: str) -> dict[str, str]:
    return {_OTHER_NAMES.get(option, option): value for option, value in parse_qsl(urlsplit(url).query)}


def _check(option: str, value: str, *, secure: bool) -> None:
    def refuse(reason: str) -> ConfigError:
        return ConfigError(f"CRONFAN_BROKER_URL has the parameter {option[:40]!r}, but {reason}")

    if option in _FIXED:
        accepted, advice = _FIXED[option]
        if value.lower() not in accepted:
            raise refuse(advice)
    elif option in _PIKA_OPTIONS:
        try:
            pika.URLParameters(f"{'amqps' if secure else 'amqp'}://host?{urlencode({option: value})}")
        except (ValueError, TypeError, SyntaxError, AttributeError, OSError):
            raise refuse("its value is not one that pika takes. Correct it or remove it") from None
    elif option not in _OWN_OPTIONS:
        raise refuse(f"cronfan does not know it. Remove it{did_you_mean(option, [*_PIKA_OPTIONS, *_OWN_OPTIONS])}")
    elif option == "connection_timeout" and not (value.isdecimal() and len(value) < 10 and int(value)):
        raise refuse("its value is not a number of milliseconds above 0")
    elif option == "server_name_indication" and value == "disable":
        raise refuse("the broker's name is always checked. Give it the name that is in the certificate")
    if option in _ASK_FOR_TLS and not secure:
        raise refuse("amqp:// is not encrypted. Write amqps://")


def tls_context(url: str, settings: Settings) -> ssl.SSLContext:
    """From the files that the URL names, or else the settings."""
    options = _options(url)
    ca, certificate, key = (options.get(option, getattr(settings, field)) for option, field in _TLS_FILES.items())
    try:
        for path in filter(None, (ca, certificate, key)):
            with open(path, "rb") as file:
                if len(file.read(_MAX_TLS_FILE_BYTES + 1)) > _MAX_TLS_FILE_BYTES:
                    raise OSError(f"{path} is larger than the limit of 1 MiB")
        context = ssl.create_default_context(cafile=ca)
        if certificate:
            context.load_cert_chain(certificate, key)
    except OSError as error:
        raise ConfigError(f"Cannot load CRONFAN_BROKER_CA_FILE, _CERT_FILE or _KEY_FILE: {error}") from None
    return context


def strict_check_remedy(error: object) -> str:
    """A sentence to add to the error, if only strict checking has refused the certificate."""
    strict = isinstance(error, ssl.SSLCertVerificationError) and error.verify_code in _STRICT_CHECKS
    return f". {_STRICT_REMEDY}" if strict else ""
