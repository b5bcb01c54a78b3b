"""Items a second as an SVG bar chart."""

from html import escape

from .formatting import number
from .scenarios import SCENARIOS
from .systems import SYSTEMS

_WIDTH, _LABELS, _BARS, _ROW = 760, 240, 440, 26
_CHARTED = ("invoice", "batch", "end-to-end")


def chart(medians):
    """Return the chart, or None if nothing that it shows was measured."""
    panels = {
        name: {SYSTEMS[system]: figures["items/s"] for system, figures in medians[name].items()}
        for name in _CHARTED
        if name in medians
    }
    if not panels:
        return None
    fastest = max(rate for rates in panels.values() for rate in rates.values())
    shapes, y = [], 8
    for name, rates in panels.items():
        y += _ROW
        shapes.append(_text(16, y - 4, f"{SCENARIOS[name].title} (items/s)", 'font-weight="bold"'))
        for system, rate in rates.items():
            y += _ROW
            length = rate / fastest * _BARS
            colour = "#1f6feb" if system.is_cronfan else "#9aa4b0"
            shapes += [
                _text(_LABELS - 10, y - 4, system.title, 'text-anchor="end"'),
                f'<rect x="{_LABELS}" y="{y - 18}" width="{length:.1f}" height="18" fill="{colour}"/>',
                _text(_LABELS + length + 6, y - 4, number(rate)),
            ]
        y += _ROW // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" viewBox="0 0 {_WIDTH} {y}"'
            ' role="img" font-family="sans-serif" font-size="13" fill="#1f2328">',
            "<title>Items a second, by system</title>",
            '<rect width="100%" height="100%" fill="#ffffff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x, y, words, attributes=""):
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{escape(words)}</text>'
