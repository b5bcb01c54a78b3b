"""Reading policies from RabbitMQ's management API. AMQP does not show them."""

import base64
import http.client
import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from cronfan.broker.parameters import strict_check_remedy, tls_context
from cronfan.errors import BrokerError, ConfigError
from cronfan.model import urls
from cronfan.settings import Settings

_TIMEOUT_SECONDS = 5
_STANDARD_PORTS = {5672: 15672, 5671: 15671}


@dataclass(frozen=True)
class Policy:
    name: str
    definition: dict[str, Any]
    operator: bool = False


class _Forbidden(BrokerError):
    pass


def management_url(settings: Settings) -> str:
    """The setting, or else the first broker node at the standard port, if its AMQP port is a standard one too."""
    if settings.broker_management_url:
        return settings.broker_management_url
    broker = urlsplit(urls.broker_urls(settings.broker_url)[0])
    secure, host = broker.scheme == "amqps", broker.hostname or ""
    port = _STANDARD_PORTS.get(broker.port or (5671 if secure else 5672))
    if port is None:
        # Another program may listen on a guessed port, and it would be sent the broker's password.
        raise BrokerError(f"the broker is on port {broker.port}, so the port of its management API is not known")
    return f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


class Management:
    """Only reads. It follows no redirect and uses no proxy, so the password goes to the one host."""

    def __init__(self, settings: Settings) -> None:
        broker = urlsplit(urls.broker_urls(settings.broker_url)[0])
        try:
            self._url = urlsplit(management_url(settings).strip())
            self._port = self._url.port
            valid = self._url.scheme in ("http", "https") and self._url.hostname and "@" not in self._url.path
        except ValueError:
            valid = False
        if not valid:
            raise BrokerError("there is no usable address for the management API, such as http://host:15672")
        login = self._url if self._url.username else broker
        credentials = f"{unquote(login.username or 'guest')}:{unquote(login.password or 'guest')}"
        self._authorization = f"Basic {base64.b64encode(credentials.encode()).decode()}"
        self._vhost = quote(unquote(broker.path[1:]), safe="")
        self._broker_url, self._settings = broker.geturl(), settings
        self.address = f"{self._url.scheme}://{self._url.netloc.rpartition('@')[2]}"

    def major_version(self) -> int:
        found = re.match(r"\d+", str(self._get("overview", dict).get("rabbitmq_version")))
        return int(found[0]) if found else 0

    def policies_on(self, queue: str) -> list[Policy]:
        """The policy and the operator policy that apply to a quorum queue, or would once it exists."""
        try:
            chosen = [self._winner(kind, queue) for kind in ("policies", "operator-policies")]
            return [policy for policy in chosen if policy]
        except _Forbidden:
            # A user without the policymaker tag still sees what is in effect on a queue.
            details = self._get(f"queues/{self._vhost}/{quote(queue, safe='')}", dict)
            if "effective_policy_definition" not in details:
                raise
            name = details.get("policy") or details.get("operator_policy")
            definition = dict(details["effective_policy_definition"])
            return [Policy(name, definition, operator=not details.get("policy"))] if name else []

    def _winner(self, kind: str, queue: str) -> Policy | None:
        try:
            matching = [
                policy
                for policy in self._get(f"{kind}/{self._vhost}", list)
                if policy["apply-to"] in ("all", "queues", "quorum_queues") and re.search(policy["pattern"], queue)
            ]
        except re.error as error:
            raise BrokerError(f"the policy pattern {error.pattern!r} is beyond Python's regular expressions") from None
        best = max(matching, key=lambda policy: policy["priority"], default=None)
        return Policy(best["name"], best["definition"], operator=kind != "policies") if best else None

    def _get(self, path: str, shape: type) -> Any:
        host, base = self._url.hostname or "", self._url.path.rstrip("/").removesuffix("/api")
        try:
            if self._url.scheme == "https":
                context = tls_context(self._broker_url, self._settings)
                connection: http.client.HTTPConnection = http.client.HTTPSConnection(
                    host, self._port, timeout=_TIMEOUT_SECONDS, context=context
                )
            else:
                connection = http.client.HTTPConnection(host, self._port, timeout=_TIMEOUT_SECONDS)
            try:
                connection.request("GET", f"{base}/api/{path}", headers={"Authorization": self._authorization})
                response = connection.getresponse()
                body = json.load(response) if response.status == 200 else None
            finally:
                connection.close()
        except (OSError, ValueError, ConfigError, http.client.HTTPException) as error:
            cause = f"{error}{strict_check_remedy(error)}"
            raise BrokerError(f"the management API at {self.address} gave no usable answer: {cause}") from None
        if response.status in (401, 403):
            raise _Forbidden(f"the management API at {self.address} does not let this user read policies")
        if not isinstance(body, shape):
            raise BrokerError(f"the management API at {self.address} answered {response.status} for /api/{path}")
        return body
