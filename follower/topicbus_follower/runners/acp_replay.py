"""Finds the last exchange in the history that an ACP agent replays when it loads a session."""

import re

from acp import schema

from topicbus_shared.base.text import clip

_MAX_PROMPT_CHARS = 200
_MAX_ANSWER_CHARS = 600
_KEPT_CHARS = 20_000  # Of each, before its white space is dropped.


class LastExchange:
    """Owns the latest prompt of a replayed history, and the agent's latest message after it."""

    def __init__(self, internal_text: re.Pattern[str] | None) -> None:
        self._internal_text = internal_text
        self._prompt = ""
        self._answer = ""
        self._open_message: tuple[type, str | None] | None = None  # Its kind of chunk, and its id.

    def add(self, update: object) -> None:
        if isinstance(update, schema.ToolCallStart):
            self._open_message = None
        if not isinstance(update, schema.UserMessageChunk | schema.AgentMessageChunk):
            return
        is_prompt = isinstance(update, schema.UserMessageChunk)
        text = self._shown_text(update.content)
        message = (type(update), update.message_id)
        if message != self._open_message:
            if not text.strip():
                self._open_message = None
                return
            self._open_message, self._answer = message, ""
            if is_prompt:
                self._prompt = ""
        if is_prompt:
            self._prompt = f"{self._prompt} {text}"[:_KEPT_CHARS]
        else:
            self._answer = (self._answer + text)[:_KEPT_CHARS]

    def describe(self) -> str:
        """Puts the exchange into a few lines. They are empty if the history had none."""
        prompt, answer = " ".join(self._prompt.split()), self._answer.strip()
        if not prompt and not answer:
            return ""
        parts = [
            "This session's last exchange:",
            f"You: {clip(prompt, _MAX_PROMPT_CHARS)}" if prompt else "",
            f"Agent: {clip(answer, _MAX_ANSWER_CHARS)}" if answer else "The agent gave no answer.",
        ]
        return "\n\n".join(filter(None, parts))

    def _shown_text(self, content: object) -> str:
        if not isinstance(content, schema.TextContentBlock):
            return " 📎 "
        return self._internal_text.sub("", content.text) if self._internal_text else content.text
