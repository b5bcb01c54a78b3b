"""RabbitMQ: the login, its permissions, the queues' arguments, and policies that would drop dead letters."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing

from cronfan.broker import inspection
from cronfan.broker.link import Link, connect
from cronfan.broker.management import Management, Policy
from cronfan.broker.queues import DELIVERY_LIMIT, Queues
from cronfan.errors import BrokerError, ConfigError
from cronfan.settings import Settings
from cronfan_tools.doctor.finding import Finding
from cronfan_tools.wording import counted

_CAUSES = (
    (
        ("ACCESS_REFUSED",),
        "RabbitMQ refused the user name or password",
        "Correct the user and password in CRONFAN_BROKER_URL. `guest` may log in only from the broker's own host.",
    ),
    (
        ("NOT_ALLOWED",),
        "RabbitMQ refused the virtual host",
        "Correct the virtual host in CRONFAN_BROKER_URL, or create it and give the user permissions on it.",
    ),
    (
        ("SSL", "CERTIFICATE"),
        "TLS to RabbitMQ failed",
        "Check that the port speaks TLS, and that CRONFAN_BROKER_CA_FILE holds the authority of its certificate.",
    ),
)
_UNREACHABLE = ("RabbitMQ cannot be reached", "Start it, or correct the host and port in CRONFAN_BROKER_URL.")
_EFFECTS = {
    "message-ttl": "drops old dead letters",
    "expires": "deletes the queue while it is unused",
    "max-length": "drops the oldest dead letters when it is full",
    "max-length-bytes": "drops the oldest dead letters when it is full",
    "delivery-limit": "drops a dead letter that is looked at too often",
}


def check_broker(settings: Settings, jobs: Sequence[str]) -> Iterator[Finding]:
    if not settings.broker_url:
        yield Finding("broker", "ok", "None is set, so workers take items from the database.")
        return
    try:
        link = connect(settings, "doctor")
    except ConfigError as error:
        yield Finding("broker", "problem", str(error), "Correct that setting.")
        return
    except BrokerError as error:
        known = ((cause, fix) for phrases, cause, fix in _CAUSES if any(phrase in str(error) for phrase in phrases))
        cause, fix = next(known, _UNREACHABLE)
        yield Finding("broker", "problem", f"{cause}: {str(error).removeprefix('RabbitMQ at ')}", fix)
        return
    with closing(link):
        yield Finding("broker", "ok", "RabbitMQ accepts the login.")
        queues = Queues(link, settings.namespace)
        names = [queues.dead, *map(queues.of_job, jobs)]
        yield from _permissions(link, names, settings.namespace)
        yield from _arguments(queues, names)
    yield from _policies(settings, queues.dead)


def _permissions(link: Link, names: list[str], namespace: str) -> Iterator[Finding]:
    try:
        missing = list(inspection.missing_permissions(link, names))
    except BrokerError as error:
        yield Finding("permissions", "unchecked", f"The user's permissions could not be checked: {error}")
        return
    if not missing:
        yield Finding("permissions", "ok", "The user may declare, publish and consume.")
        return
    lacks = ", and ".join(f"{permission} permission on {name}" for permission, name in missing)
    queues = shlex.quote(f"^{re.escape(namespace)}\\.")
    command = f"rabbitmqctl set_permissions -p VHOST USER {queues} '^amq\\.default$' {queues}"
    fix = f"Extend the user's permissions. If only cronfan signs in as it, run `{command}`."
    yield Finding("permissions", "problem", f"The RabbitMQ user lacks {lacks}.", fix)


def _arguments(queues: Queues, names: list[str]) -> Iterator[Finding]:
    try:
        found = {name: inspection.wrong_argument(queues, name) for name in names if inspection.exists(queues, name)}
    except BrokerError as error:
        fix = "Give the user configure and read permissions on cronfan's queues, and check the broker's log."
        yield Finding("queues", "problem", f"RabbitMQ refused a look at the {error}", fix)
        return
    for name, argument in found.items():
        if argument:
            message = f"The queue {name} exists with other arguments than cronfan's: {argument} differs."
            fix = f"Delete the queue {name}, which loses no item of cronfan's, or set another CRONFAN_NAMESPACE."
            yield Finding("queues", "problem", message, fix)
    if not any(found.values()):
        message = f"{counted(len(found), 'queue')} with the right arguments." if found else "None is declared yet."
        yield Finding("queues", "ok", message)


def _policies(settings: Settings, queue: str) -> Iterator[Finding]:
    try:
        management = Management(settings)
        policies, version = management.policies_on(queue), management.major_version()
    except BrokerError as error:
        yield Finding(
            "policies",
            "unchecked",
            f"A policy could drop dead letters, and that could not be checked: {error}",
            "Set CRONFAN_BROKER_MANAGEMENT_URL, or look with `rabbitmqctl list_policies` for a TTL, a length limit or "
            f"a delivery-limit on {queue}.",
        )
        return
    harmful = [(policy, key) for policy in policies for key in _harmful_keys(policy, policies, version)]
    for policy, key in harmful:
        named = f"{'operator policy' if policy.operator else 'policy'} {policy.name!r}"
        message = f"The {named} sets {key} to {policy.definition[key]} on {queue}, which {_EFFECTS[key]}."
        yield Finding("policies", "problem", message, f"Remove {key} from it, or make its pattern leave {queue} out.")
    if not harmful:
        yield Finding("policies", "ok", f"No policy drops messages from {queue}.")


def _harmful_keys(policy: Policy, in_effect: list[Policy], version: int) -> Iterator[str]:
    refuses_when_full = any(each.definition.get("overflow") == "reject-publish" for each in in_effect)
    for key, value in policy.definition.items():
        if key == "delivery-limit":
            # Only RabbitMQ 4 takes a negative limit for none.
            if 0 <= value < DELIVERY_LIMIT or (value < 0 and version < 4):
                yield key
        elif key in _EFFECTS and not (key.startswith("max-length") and refuses_when_full):
            yield key
