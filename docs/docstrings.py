"""Docstrings are plain text with examples; the site reads Markdown."""

import re
from typing import Any

import griffe


class PlainText(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = "\n\n".join(map(_markdown, obj.docstring.value.split("\n\n")))


def _markdown(paragraph: str) -> str:
    """Examples are fenced. Outside backticks, a star or a bar is mathematics."""
    if paragraph.startswith(">>>"):
        return f"```pycon\n{paragraph}\n```"
    if paragraph.startswith("    "):
        return paragraph
    return re.sub(r"(`[^`]*`)|[*|\[]", lambda m: m[1] or "\\" + m[0], paragraph)
