"""An action's address shows its preview. Posting to it does what was shown, and does that once."""

import hashlib
import json
import logging
import re
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy.exc import IntegrityError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from cronfan.store.cluster import nonces
from cronfan_tools.web.visit import Visit

log = logging.getLogger("cronfan.web")

_PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Proposal:
    question: str
    effects: Sequence[str]
    """Every consequence, in sentences."""
    button: str | None
    """None if there is nothing to do."""
    carry_out: Callable[[], str]
    """Returns what it did, in words."""
    home: str
    """The page to go to afterwards, unless the address names one."""
    danger: bool = False
    choices: Sequence[tuple[str, str]] = ()
    """The labels and addresses of other previews. Nothing on a preview can be edited, so it cannot go out of date."""
    remark: str = ""
    """For figures that move all the time, and so are not part of what is confirmed."""
    template: str = "confirm"
    details: Mapping[str, Any] = field(default_factory=dict)
    """For a template that shows more than sentences."""
    confirmed: str = ""
    """Whatever else must not change between the preview and the click."""

    @property
    def digest(self) -> str:
        shown = self.question, list(self.effects), self.button, self.confirmed
        return hashlib.sha256(ascii(shown).encode()).hexdigest()[:16]


Action = Callable[[Visit], Proposal | Response]
"""It returns a page of its own while it needs more input."""


def preview(action: Action, visit: Visit) -> Response:
    proposal = action(visit)
    if isinstance(proposal, Response):
        return proposal
    back, once = _back(visit, proposal), secrets.token_hex(16)
    return visit.page(proposal.template, proposal=proposal, back=back, once=once, **proposal.details)


def confirm(action: Action, visit: Visit) -> Response:
    once, database = visit.form.get("once") or secrets.token_hex(16), visit.app.database
    if not re.fullmatch(r"[0-9a-f]{32}", once):
        raise HTTPException(400, "This form is damaged. Reload and try again.")
    try:
        database.transact(lambda tx: nonces.spend(tx, once))
    except IntegrityError:
        return _first_answer(visit, once)
    answer = None
    try:
        proposal = action(visit)
        if isinstance(proposal, Response):
            return proposal
        if proposal.danger and "confirm" not in visit.form:
            return visit.redirect(visit.with_query(error=visit.form.get("error")))
        if visit.form.get("seen", proposal.digest) != proposal.digest:
            return visit.redirect(
                visit.with_query(), "Nothing was done, since this has changed. Look again.", good=False
            )
        job, outcome = visit.request.path_params.get("job"), proposal.carry_out()
        log.info("From the dashboard: %s", outcome, extra={"job": job, "by": visit.actor.name})
        answer = _back(visit, proposal), f"{job}: {outcome}" if job else outcome
        return visit.redirect(*answer)
    finally:
        with database.write() as tx:
            if answer:
                nonces.set_answer(tx, once, json.dumps(answer))
            nonces.forget(tx, None if answer else once)


def _first_answer(visit: Visit, once: str) -> Response:
    """The second click of two can arrive while the first is at work."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with visit.app.database.read() as tx:
            answer = nonces.answer_to(tx, once)
        if answer:
            return visit.redirect(*json.loads(answer))
        if answer is None:
            return visit.redirect(visit.with_query(), "Nothing was done. Look again.", good=False)
        time.sleep(0.05)
    return visit.redirect(visit.url("audit"), "This form was sent before, and is still being carried out.", good=False)


def _back(visit: Visit, proposal: Proposal) -> str:
    return visit.own_url(back) if (back := visit.query("back")) else proposal.home
