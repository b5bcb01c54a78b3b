"""How the API says no."""

from dataclasses import dataclass


@dataclass
class Refusal(Exception):
    status: int
    error: str
    field: str | None = None
    """Where in the request the fault lies, like `3.payload` for the fourth item of a list."""


MEANINGS = {
    400: "The request does not fit this description, or its host name is not allowed.",
    401: "The Bearer token is missing or wrong.",
    403: "The server is read-only, or has no token.",
    404: "There is no such job, run or item.",
    409: "The request cannot be carried out for this job.",
    413: "The body or a list in it is too long.",
    415: "The body is not application/json.",
    429: "Too many wrong tokens came from this address in the last minute.",
    503: "The database is away, or not migrated.",
}
