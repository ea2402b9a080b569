"""An MkDocs hook that turns formulas into MathML, so that the site needs no script from outside."""

import html
import re
from typing import Any

from latex2mathml.converter import convert

_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def _mathml(formula: re.Match[str]) -> str:
    tag, latex = formula.groups()
    display = "block" if tag == "div" else "inline"
    return f"<{tag}>{convert(html.unescape(latex), display=display)}</{tag}>"


def on_page_content(content: str, **_: Any) -> str:
    """Replace the formulas that Arithmatex has marked."""
    return _FORMULA.sub(_mathml, content)
