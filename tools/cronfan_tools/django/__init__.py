"""cronfan as a Django app. Add "cronfan_tools.django" to INSTALLED_APPS, and define jobs on `app`."""

from typing import TYPE_CHECKING, Any

from cronfan_tools.django.application import app

if TYPE_CHECKING:
    from cronfan_tools.django.tasks import Backend

__all__ = ["Backend", "app"]


def __getattr__(name: str) -> Any:
    # Imported only on request, since django.tasks came with Django 6.
    if name == "Backend":
        from cronfan_tools.django.tasks import Backend

        return Backend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
