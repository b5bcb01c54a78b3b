"""Trading the token for a session cookie."""

from urllib.parse import quote

from starlette.responses import Response

from cronfan_tools.web.guard import SESSION_COOKIE, SESSION_SECONDS
from cronfan_tools.web.visit import Visit


def ask(visit: Visit, *, wrong: bool = False) -> Response:
    scope = visit.request.scope
    here = f"{quote(scope['path']).removeprefix(visit.root)}?{scope['query_string'].decode('latin-1')}".rstrip("?")
    onward = visit.form.get("next", "") if visit.request.method == "POST" else here
    response = visit.page("sign_in", 401, wrong=wrong, onward=onward)
    response.headers["WWW-Authenticate"] = 'Bearer realm="cronfan"'
    return response


def sign_in(visit: Visit) -> Response:
    if not visit.site.guard.is_token(visit.form.get("token", "")):
        return ask(visit, wrong=True)
    # With a single slash in front, the address cannot name another site.
    response = visit.redirect(visit.url() + visit.form.get("next", "").lstrip("/\\"))
    visit.set_cookie(response, SESSION_COOKIE, visit.site.guard.new_session(), SESSION_SECONDS)
    return response


def sign_out(visit: Visit) -> Response:
    response = visit.redirect(visit.url())
    visit.set_cookie(response, SESSION_COOKIE, "", 0)
    return response
