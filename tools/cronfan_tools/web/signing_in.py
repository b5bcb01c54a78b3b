"""Trading the token for a session cookie, and ending the session."""

from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError
from starlette.responses import Response

from cronfan.admin.actors import actor
from cronfan.errors import CronfanError
from cronfan.store.cluster import nonces
from cronfan_tools.web.guard import SESSION_SECONDS, Role
from cronfan_tools.web.visit import Visit


def admit(visit: Visit) -> None:
    guard = visit.site.guard
    session = guard.session(visit.request.cookies.get(visit.cookie_name("session"), ""))
    # Without the database no page shows anything but that it is away, which is better than asking for the token.
    with suppress(CronfanError, SQLAlchemyError):
        if session:
            with visit.app.database.read() as tx:
                session = session if nonces.answer_to(tx, session.id) is None else None
    visit.session = session
    if not guard.has_token:
        visit.role = Role.OPERATOR
    else:
        visit.role = session.role if session else guard.role_of_bearer(visit.request)


def ask(visit: Visit, *, wrong: bool = False) -> Response:
    """The address of an action shows its preview, so signing in leads there too."""
    onward = visit.form.get("next", "") if wrong else visit.here
    dropped = visit.request.method == "POST" and not wrong
    response = visit.page("sign_in", 401, wrong=wrong, dropped=dropped, onward=onward)
    response.headers["WWW-Authenticate"] = 'Bearer realm="cronfan"'
    return response


def sign_in(visit: Visit) -> Response:
    return _trade(visit, visit.form.get("token", ""))


def follow_link(visit: Visit) -> Response:
    """The link that `cronfan web` prints. The redirect takes the token out of the address bar."""
    token = visit.query("token")
    return _trade(visit, token) if token else visit.redirect(visit.url())


def _trade(visit: Visit, token: str) -> Response:
    if (role := visit.site.guard.role_of(visit.request, token)) is None:
        return ask(visit, wrong=True)
    name = actor(visit.form.get("name", "").strip() or "web").name
    response = visit.redirect(visit.own_url(visit.form.get("next", "")))
    visit.set_cookie(response, visit.cookie_name("session"), visit.site.guard.new_session(name, role), SESSION_SECONDS)
    return response


def sign_out(visit: Visit) -> Response:
    # If the database is away or read-only, at least this browser forgets the cookie.
    with suppress(CronfanError, SQLAlchemyError):
        if visit.session:
            with visit.app.database.write() as tx:
                nonces.spend(tx, visit.session.id)
    response = visit.redirect(visit.url())
    visit.set_cookie(response, visit.cookie_name("session"), "", 0)
    return response
