"""The dashboard, as an ASGI app."""

from cronfan_tools.web.routes import create_app

__all__ = ["create_app"]
