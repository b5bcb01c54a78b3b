"""Where a real shop would call its payment provider, PDF renderer and mail server. These only write to the log."""

import logging

log = logging.getLogger("shop")


class CardDeclined(Exception):
    """The bank said no, and would say so again."""


def charge_card(account: str, cents: int, *, idempotency_key: str) -> str:
    """Return the payment's id, which is the same for every call with one key."""
    log.info("Charged %s %d cents", account, cents)
    return f"pay_{idempotency_key[:24]}"


def refund(payment_id: str) -> None:
    """A second refund of one payment does nothing."""
    log.info("Refunded %s", payment_id)


def render_pdf(invoice_id: int, cents: int) -> str:
    """Return the stored file's address. Pass addresses along a pipeline, not files."""
    log.info("Rendered invoice %d over %d cents", invoice_id, cents)
    return f"https://files.example.com/invoices/{invoice_id}.pdf"


def send_email(to: str, subject: str, *, message_id: str) -> None:
    log.info("Sent %r to %s as %s", subject, to, message_id[:12])
