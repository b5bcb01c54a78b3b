"""Whether alerts can go out. No message is sent to find that out."""

from collections.abc import Iterator

from cronfan import App
from cronfan.alerts import services
from cronfan.errors import ConfigError
from cronfan.store.reports import alerts
from cronfan_tools.doctor.finding import Finding


def check_alerts(app: App) -> Iterator[Finding]:
    try:
        names = [service.name for service in services.configured(app.settings)]
    except ConfigError as error:
        yield Finding("alerts", "problem", str(error), "Correct that; no scheduler or worker starts with it.")
        return
    with app.database.read() as tx:
        refused = [message for message in alerts.first_messages(tx) if message.last_error]
    for message in refused:
        fix = "Check that service, and its URL in CRONFAN_ALERT_URLS. The alerts wait for a week."
        yield Finding("alerts", "warning", f"Alerts do not reach {message.service}. {message.last_error}", fix)
    if names and not refused:
        yield Finding("alerts", "ok", f"Alerts go to {', '.join(names)}.")
