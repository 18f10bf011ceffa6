"""What a follower and its Whisper process say to each other: a job on stdin, then events on stdout.

Each is one line of JSON. The job is not in the arguments, since a proxy's address may hold a password.
"""

from msgspec import Struct


class Job(Struct, frozen=True):
    model: str  # A name, or the absolute path of a folder.
    language: str  # Empty to detect it.
    proxy: str
    audio: str = ""  # The note's path. With none, the process only checks what is installed.


class Status(Struct, frozen=True, tag=True):
    """Why the user has to wait."""

    text: str


class Success(Struct, frozen=True, tag=True):
    text: str  # The note's words, or what a check found.


class Failure(Struct, frozen=True, tag=True):
    cause: str
    fix: str


Event = Status | Success | Failure


class VoiceError(Exception):
    """A note cannot be transcribed. The cause and the fix are sentences for the user."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())
        self.cause, self.fix = cause, fix
