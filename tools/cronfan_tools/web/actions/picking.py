"""From items that are ticked, or keys that are pasted, to the preview of an action on just those."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from cronfan_tools.web.visit import Visit

_ACTIONS = {
    "retry": ("retry", {}),
    "retry-cancelled": ("retry", {"state": "cancelled"}),
    "redo": ("redo", {}),
    "cancel": ("cancel", {}),
    "erase": ("erase", {}),
    "stop": ("cancel", {"running": "yes"}),
}
# Proxies commonly refuse an address of 8 KB.
_MOST_ADDRESS_CHARS = 7000


def pick(visit: Visit) -> Response:
    form, back = visit.form, visit.query("back") or ""
    if form.get("action") not in _ACTIONS:
        # Whoever had to sign in again arrives without the form.
        return visit.redirect(visit.own_url(back))
    ticked = " ".join(value for name, value in form.items() if name.startswith("item-"))
    keys = "\n".join(dict.fromkeys(filter(None, map(str.strip, form.get("keys", "").splitlines()))))
    if bool(ticked) == bool(keys):
        words = "Tick items or paste keys, not both." if keys else "Tick some items first, or paste their keys."
        return visit.redirect(visit.own_url(back), words, good=False)
    action, flags = _ACTIONS[form["action"]]
    chosen = {"items": ticked or None, "keys": keys or None, "period": visit.query("period")}
    address = visit.url("jobs", visit.job_name, action, **chosen, **flags, back=back or None)
    if len(address) > _MOST_ADDRESS_CHARS:
        raise HTTPException(413, f"These are too many keys for a page. `cronfan {action} --keys-from FILE` takes them.")
    return visit.redirect(address)
