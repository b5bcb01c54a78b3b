"""Trading the token for a session cookie, and ending the session."""

from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError
from starlette.responses import Response

from cronfan.admin.actors import actor
from cronfan.errors import CronfanError
from cronfan.store import spent
from cronfan_tools.web.guard import SESSION_SECONDS
from cronfan_tools.web.visit import Visit


def admit(visit: Visit) -> None:
    guard = visit.site.guard
    session = guard.session(visit.request.cookies.get(visit.cookie_name("session"), ""))
    # Without the database no page shows anything but that it is away, which is better than asking for the token.
    with suppress(CronfanError, SQLAlchemyError):
        if session:
            with visit.app.database.read() as tx:
                session = session if spent.answer_to(tx, session.id) is None else None
    visit.session = session
    visit.admitted = not guard.has_token or session is not None or guard.has_bearer(visit.request)


def ask(visit: Visit, *, wrong: bool = False) -> Response:
    """The address of an action shows its preview, so signing in leads there too."""
    onward = visit.form.get("next", "") if wrong else visit.here
    dropped = visit.request.method == "POST" and not wrong
    response = visit.page("sign_in", 401, wrong=wrong, dropped=dropped, onward=onward)
    response.headers["WWW-Authenticate"] = 'Bearer realm="cronfan"'
    return response


def sign_in(visit: Visit) -> Response:
    if not visit.site.guard.is_token(visit.request, visit.form.get("token", "")):
        return ask(visit, wrong=True)
    name = actor(visit.form.get("name", "").strip() or "web").name
    response = visit.redirect(visit.own_url(visit.form.get("next", "")))
    visit.set_cookie(response, visit.cookie_name("session"), visit.site.guard.new_session(name), SESSION_SECONDS)
    return response


def go_on(visit: Visit) -> Response:
    return visit.redirect(visit.url())


def sign_out(visit: Visit) -> Response:
    # If the database is away or read-only, at least this browser forgets the cookie.
    with suppress(CronfanError, SQLAlchemyError):
        if visit.session:
            with visit.app.database.write() as tx:
                spent.spend(tx, visit.session.id)
    response = go_on(visit)
    visit.set_cookie(response, visit.cookie_name("session"), "", 0)
    return response
