"""What a follower and its Whisper process say to each other: a job on stdin, then events on stdout.

Each is one line of JSON. The job is not in the arguments, since a proxy's address may hold a password.
"""

from msgspec import Struct


class WhisperJob(Struct, frozen=True):
    model: str  # A name, or the absolute path of a folder.
    language: str  # Empty to detect it.
    proxy: str
    audio: str = ""  # The note's path. With none, the process only checks what is installed.


class WhisperWait(Struct, frozen=True, tag=True):
    """Why the user has to wait."""

    text: str


class WhisperResult(Struct, frozen=True, tag=True):
    text: str  # The note's words, or what a check found.


class WhisperFailure(Struct, frozen=True, tag=True):
    cause: str
    fix: str


WhisperEvent = WhisperWait | WhisperResult | WhisperFailure


class VoiceError(Exception):
    """A note cannot be transcribed. The cause and the fix are sentences for the user."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())
        self.cause, self.fix = cause, fix
