"""The app as the demo's services load it. They run in the demo's folder."""

import os
from datetime import date
from pathlib import Path

from cronfan_tools.demo.shop import build_app

app = build_app(Path.cwd(), date.fromisoformat(os.environ["CRONFAN_DEMO_START"]))
