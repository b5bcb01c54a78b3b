"""Sending a signal by hand. Its payload may be private, so it goes in the form and never into an address."""

from starlette.responses import Response

from cronfan.admin import signals
from cronfan.errors import InvalidItem, KeyConflict, UsageError
from cronfan_tools.input_files import parse_payload
from cronfan_tools.web.visit import Visit
from cronfan_tools.wording import signal_outcome


def signal(visit: Visit) -> Response:
    """It needs no preview, since a repeat changes nothing."""
    name, typed, error = visit.form.get("name") or visit.query("name"), visit.form.get("payload", ""), None
    back = visit.own_url(visit.query("back") or "audit")
    if visit.request.method == "POST":
        try:
            payload = parse_payload(typed) if typed.strip() else None
            sent = signals.send(visit.app, name or "", payload, replace="replace" in visit.form, by=visit.actor)
            return visit.redirect(back, signal_outcome(sent))
        except KeyConflict:
            error = "It has been sent with another payload. Nothing was changed."
        except (UsageError, InvalidItem) as refusal:
            error = str(refusal)
    try:
        sent_at = signals.sent_at(visit.app, name) if name else None
    except InvalidItem as refusal:
        sent_at, error = None, str(refusal)
    return visit.page("signal", 400 if error else 200, name=name, typed=typed, error=error, sent_at=sent_at, back=back)
