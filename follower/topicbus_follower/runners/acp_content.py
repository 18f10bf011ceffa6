"""Shows what an ACP agent sends besides plain text: a link or embedded text in the answer, the rest as files.

A file is never lost silently. The answer names each one, and a notice says if it could not be sent.
"""

import asyncio
import base64
import mimetypes
import re
from urllib.parse import quote, unquote

from acp import schema

from topicbus_follower.runners.acp_transcript import Transcript
from topicbus_follower.runners.base import Host
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import backticks_around

MAX_FILES_PER_TURN = 10
MAX_FILE_MB = 20
_SEND_WAIT_S = 10.0
_MAX_NAME_CHARS = 100

_sending: set[asyncio.Task[None]] = set()  # A file stays on its way even if its agent is ended.


class ContentPresenter:
    """Owns the files that are on their way to the leader, which go one at a time and in order."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._one_at_a_time = asyncio.Lock()
        self._awaited: dict[asyncio.Task[None], str] = {}  # The file's name, for each task.

    def add(self, transcript: Transcript, content: object, message_id: str | None = None) -> None:
        """Adds one block of content to the turn. It does not wait, since updates must keep their order."""
        match content:
            case schema.TextContentBlock():
                transcript.add_text(content.text, message_id)
            case schema.ResourceContentBlock():
                transcript.add_text(f" {_link(content.title or content.name, content.uri)} ", message_id)
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
                fence = backticks_around(resource.text, 3)
                text = resource.text.rstrip("\n")
                transcript.add_message(f"{_code(_path_or_uri(resource.uri))}\n{fence}\n{text}\n{fence}")
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
                self._add_file(transcript, "file", blob.uri, blob.mime_type, blob.blob)
            case schema.ImageContentBlock():
                self._add_file(transcript, "image", content.uri, content.mime_type, content.data)
            case schema.AudioContentBlock():
                self._add_file(transcript, "audio", None, content.mime_type, content.data)
            case _:  # A kind that ACP adds later. The user sees that it was left out.
                transcript.add_message(f"[{getattr(content, 'type', 'content')} not shown]")

    async def wait_until_sent(self) -> None:
        """Lets the files get ahead of the answer, but does not hold the turn for a leader that is away."""
        if self._awaited:
            await asyncio.wait(self._awaited, timeout=_SEND_WAIT_S)
        late = [name for task, name in self._awaited.items() if not task.done()]
        self._awaited.clear()
        if late:
            self._host.notify(
                f"Not sent yet: {', '.join(late)}. The follower keeps trying for as long as it runs."
            )

    def _add_file(
        self, transcript: Transcript, kind: str, uri: str | None, mime: str | None, encoded: str
    ) -> None:
        transcript.file_count += 1
        name = _file_name(f"{kind}-{transcript.file_count}", uri or "", mime or "")
        try:
            if transcript.file_count > MAX_FILES_PER_TURN:
                raise Rejected(f"a turn can send at most {MAX_FILES_PER_TURN} files")
            data = _decode(encoded)
        except Rejected as refusal:
            where = f" The agent has it as {_link(name, uri)}." if uri and not uri.startswith("data:") else ""
            transcript.add_message(f"📎 {_code(name)} was not sent: {refusal}.{where}")
            return
        transcript.add_message(f"📎 {_code(name)}")
        task = asyncio.create_task(self._send(name, data))
        self._awaited[task] = name
        _sending.add(task)
        task.add_done_callback(_sending.discard)

    async def _send(self, name: str, data: bytes) -> None:
        async with self._one_at_a_time:
            try:
                await self._host.send_file(name, data, name)
            except Exception as error:  # Nothing awaits this task's result, so the user is told here.
                self._host.notify(f"⚠️ The agent's file {name} could not be sent. {error}")


def _decode(encoded: str) -> bytes:
    if len(encoded) * 3 // 4 > MAX_FILE_MB * 1_000_000:
        raise Rejected(f"it is over {MAX_FILE_MB} MB")
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise Rejected("its data is not valid base64") from None
    if not data:
        raise Rejected("it is empty")
    return data


def _file_name(fallback: str, uri: str, mime: str) -> str:
    """Takes the name from the URI if it has one, and adds the type's extension if the name has none."""
    last_part = "" if uri.startswith("data:") else unquote(re.split("[?#]", uri)[0]).rpartition("/")[2]
    name = re.sub(r"[^\w.+() -]", "_", last_part)[-_MAX_NAME_CHARS:].strip(" .") or fallback
    if "." in name:
        return name
    subtype = re.fullmatch(r"(?:audio|image)/(\w{1,5})", mime)  # Python's table lacks some, as audio/wav.
    return name + (mimetypes.guess_extension(mime) or (f".{subtype[1]}" if subtype else ""))


def _link(name: str, uri: str) -> str:
    """Makes a Markdown link of a web address. Any other address, which a phone cannot open, is code."""
    if not uri.startswith(("http://", "https://")):
        return _code(_path_or_uri(uri))
    label = re.sub(r"[\\`*_~\[\]<>&|]", r"\\\g<0>", " ".join(name.split()) or uri)
    return f"[{label}]({quote(uri, safe='%/:?#[]@!$&*+,;=', errors='replace')})"


def _path_or_uri(uri: str) -> str:
    return unquote(uri.removeprefix("file://")) if uri.startswith("file:///") else uri


def _code(text: str) -> str:
    fence, padding = backticks_around(text, 1), " " if "`" in text else ""
    return f"{fence}{padding}{' '.join(text.splitlines())}{padding}{fence}"
