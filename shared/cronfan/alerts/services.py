"""The chat, mail and paging services of CRONFAN_ALERT_URLS. Apprise does the sending."""

import hashlib
import logging
import re
from collections import Counter
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from cronfan.errors import ConfigError
from cronfan.hooks import ProblemReport
from cronfan.model.problems import ON_PURPOSE
from cronfan.model.text import MAX_ERROR_CHARS, printable, storable, utc_text
from cronfan.settings import Settings

# A comma may also stand inside a URL, between two recipients.
_BETWEEN_URLS = re.compile(r",?\s+|,(?=[a-z0-9]+://|$)", re.IGNORECASE)
# What Slack and Discord would take for a call to people, or for a link with other text.
_MARKUP = re.compile(r"<(?=[!@#]|\w+:)|(?<!\w)@(?=everyone|here|channel|all)")
_MOST_ERROR_CHARS = 400


@dataclass(frozen=True)
class Service:
    name: str
    """Like `slack` or `slack 2`. It holds no secret, and messages that wait find their way to a corrected URL."""
    url: str = field(repr=False)

    def send(self, incident: str, report: ProblemReport) -> str | None:
        """Returns why it failed, if it did."""
        import apprise

        options = {"overflow": "truncate"}
        if self.name.startswith("pagerduty"):
            # So that the end resolves the page, and does not make another.
            options |= {"action": "map", "dedup": f"cronfan-{hashlib.sha256(incident.encode()).hexdigest()[:16]}"}
        url = self.url
        for name, value in options.items():
            if not re.search(f"[?&]{name}=", url):
                url += f"{'&' if '?' in url else '?'}{name}={value}"
        level = "success" if report.ended else "warning" if report.kind in ON_PURPOSE else "failure"
        result = _sender(url).notify(body(report), title(report), level, apprise.NotifyFormat.TEXT)
        if result:
            return None
        return storable(" ".join(each.message for each in result.logs()) or "It was refused.", MAX_ERROR_CHARS)


def configured(settings: Settings) -> list[Service]:
    urls = list(dict.fromkeys(filter(None, _BETWEEN_URLS.split(settings.alert_urls))))
    if not urls:
        return []
    if not find_spec("apprise"):
        raise ConfigError(
            "CRONFAN_ALERT_URLS needs cronfan's `alerts` extra. In cronfan's folder, run: pip install '.[alerts]'"
        )
    # Their own lines can hold a URL's path, which is where most services keep the token.
    own_log = logging.getLogger("apprise")
    own_log.propagate = False
    own_log.addFilter(_names_no_url)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    services, seen = [], Counter[str]()
    for number, url in enumerate(urls, 1):
        if not (sender := _sender(url)):
            raise ConfigError(
                f"CRONFAN_ALERT_URLS: Apprise does not accept URL number {number}. "
                "They look like slack://tokenA/tokenB/tokenC or mailtos://user:password@example.com"
            )
        # Apprise also takes a service's own webhook address, whose scheme would say nothing.
        scheme = str(sender[0].url(privacy=True)).partition("://")[0][:30]
        seen[scheme] += 1
        services.append(Service(scheme if seen[scheme] == 1 else f"{scheme} {seen[scheme]}", url))
    return services


def title(report: ProblemReport) -> str:
    return f"[cronfan] {'Ended: ' if report.ended else ''}{report.title}"


def body(report: ProblemReport) -> str:
    error = report.error if report.error and report.error not in report.message else None
    parts = {"This is no longer a problem. It was: " if report.ended else "": report.message}
    parts["Error: "] = storable(error, _MOST_ERROR_CHARS) if error else ""
    if not report.ended:
        parts |= {"Holds up: ": ", ".join(report.holds_up), "Fix: ": report.fix}
    parts |= {"Since: ": utc_text(report.since) if report.since else "", "Dashboard: ": report.url or ""}
    text = "\n".join(label + printable(value) for label, value in parts.items() if value)
    return _MARKUP.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def _names_no_url(record: logging.LogRecord) -> bool:
    return "://" not in record.getMessage()


def _sender(url: str) -> Any:
    import apprise

    # Without images, no reader's client loads anything from Apprise's site.
    asset = apprise.AppriseAsset(
        app_id="cronfan", app_desc="cronfan", async_mode=False, image_url_mask="", image_url_logo=""
    )
    sender = apprise.Apprise(asset=asset)
    return sender if sender.add([url]) else None
