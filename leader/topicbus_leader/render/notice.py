"""Fits the bot's own sentences for a chat.

One sentence serves the terminal and the chat. For the terminal it has backticks around what to type, and a
refusal ends with its rule's name. A notice may also quote a user or an agent, whose text must stay as it is,
so only the commands and settings that topicbus itself names are recognised.
"""

import re

from topicbus_leader.render.file_names import unlinked
from topicbus_leader.render.text import Text, styled
from topicbus_shared.config.settings import AGENTS, Settings

_PROGRAMS = "|".join(("topicbus", "git", "gh", "glab", "ssh-add", *AGENTS))
_SETTINGS = "|".join(Settings.__struct_fields__)
_IN_FULL = r"(?:TOPICBUS_HOME=|\$?'?/)[^`\n]*\btopicbus'? [^`\n]+"  # With its home, or by its path.
_TO_TYPE = re.compile(rf"`((?:{_PROGRAMS})(?: [^`\n]+)?|{_IN_FULL}|{_SETTINGS})`")
_RULE = re.compile(r" \(rule: [a-z-]+\)\Z")


def notice(words: str, style: str = "") -> Text:
    """Shows commands and settings as code, and the rest in `style`. Drops the name of a refusal's rule."""
    text = Text()
    for index, piece in enumerate(_TO_TYPE.split(_RULE.sub("", words))):
        kind = "code" if index % 2 else style
        text += styled(kind, piece) if kind else piece
    return text


def follower_notice(words: str) -> Text:
    """Shows commands, settings and file names as code."""
    text = Text()
    for index, piece in enumerate(_TO_TYPE.split(words)):
        text += styled("code", piece) if index % 2 else unlinked(piece)
    return text


def plain_notice(words: str) -> str:
    """Does the same for a toast or a verdict, which can have no formatting."""
    return notice(words).text
