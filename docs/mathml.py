"""An MkDocs hook that turns formulas into MathML, so that the site needs no script from outside."""

import html
import re
from typing import Any

from latex2mathml.converter import convert

_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
_UNARY_MINUS = re.compile(r"((?:&#x00028;|&#x0003D;)</mo><mo)(>&#x02212;)")
# What TeX does by itself, and the converter does not.
_TYPOGRAPHY = {
    r"''": "\\\\text{\N{DOUBLE PRIME}}",
    r"'": "\\\\text{\N{PRIME}}",
    r"\\(cos|sin|exp|log)\b(?!\()": r"\\,\\\1\\,",
    r"\\sim\b": r"\\;\\sim\\;",
}


def _mathml(formula: re.Match[str]) -> str:
    tag, latex = formula.groups()
    display = "block" if tag == "div" else "inline"
    latex = html.unescape(latex)
    for pattern, replacement in _TYPOGRAPHY.items():
        latex = re.sub(pattern, replacement, latex)
    mathml = _UNARY_MINUS.sub(r'\1 form="prefix"\2', convert(latex, display=display))
    return f"<{tag}>{mathml}</{tag}>"


def on_page_content(content: str, **_: Any) -> str:
    """Replace the formulas that Arithmatex has marked."""
    return _FORMULA.sub(_mathml, content)
