"""The Python blocks of the manual's pages."""

import re
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"^( *)```(?:python|py)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def script(page):
    """A page's blocks as one program, each on its own lines, so that tracebacks point at them."""
    text, program = page.read_text(encoding="utf-8"), ""
    for block in _BLOCK.finditer(text):
        program += "\n" * (text.count("\n", 0, block.start(2)) - program.count("\n"))
        program += dedent(block[2])
    return program
