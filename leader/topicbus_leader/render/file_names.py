"""Keeps file names from becoming links. It needs no Markdown parser, so `status` can import it cheaply."""

import re

from topicbus_leader.render.text import Mark, Text

# Telegram makes links of file names whose ending is also a country's domain, unless they are code.
FILE_NAME = re.compile(
    r"(?<![\w/.:@=?&#%~-])[\w./-]{1,200}\.(md|py|rs|sh|pl|ps|so|cc|mk|tf|ml|zip)(?![\w/]|\.\w)"
)


def unlinked(words: str) -> Text:
    """Marks the file names in plain text as code, so that Telegram does not turn them into links."""
    return Text(words, tuple(Mark("code", *found.span()) for found in FILE_NAME.finditer(words)))
