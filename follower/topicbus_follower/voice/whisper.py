"""The Whisper process: it does one job and exits, which gives the model's memory back."""

import os
import sys
import threading
from typing import Any

import msgspec

from topicbus_follower.voice import extra
from topicbus_follower.voice.job import (
    VoiceError,
    WhisperEvent,
    WhisperFailure,
    WhisperJob,
    WhisperResult,
    WhisperWait,
)

_LONG_SPEECH_S = 30


def main() -> None:
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=WhisperJob)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _set_variables(job.proxy)
    try:
        _send(WhisperResult(_transcribe(job) if job.audio else _check(job)))
    except VoiceError as error:
        _send(WhisperFailure(error.cause, error.fix))
    except ImportError as error:
        _send(WhisperFailure(f"The voice extra is incomplete: {error}.", f"Run: {extra.install_command()}"))
    except MemoryError:
        _send(WhisperFailure("This machine ran out of memory.", "Try again, or set a smaller `voice_model`."))


def _exit_with_parent() -> None:
    os.read(0, 1)  # The parent sends nothing more, so this returns when it has died.
    os._exit(1)


def _set_variables(proxy: str) -> None:
    """The libraries read these as they are imported."""
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
    if proxy:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            del os.environ[name]
        # The hub's other downloader, Xet, has a network stack of its own.
        os.environ |= {"http_proxy": proxy, "https_proxy": proxy, "HF_HUB_DISABLE_XET": "1"}


def _send(event: WhisperEvent) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(event) + b"\n")
    sys.stdout.buffer.flush()


def _transcribe(job: WhisperJob) -> str:
    from topicbus_follower.voice import audio, models

    pieces = audio.read_speech(job.audio)  # First, so that a useless note downloads and loads nothing.
    if (folder := models.find(job.model)) is None:
        _send(
            WhisperWait(f"Downloading the speech model {models.describe(job.model)}. This happens only once.")
        )
        folder = models.download(job.model)
    if (seconds := sum(map(len, pieces)) / audio.SAMPLE_RATE) > _LONG_SPEECH_S:
        _send(
            WhisperWait(
                f"Transcribing {seconds // 60:.0f}:{int(seconds % 60):02} of speech. /stop cancels it."
            )
        )
    model = models.load(folder)
    words = _recognise(model, pieces, _language(job, model))
    if not any(map(str.isalnum, words)):
        raise audio.no_speech()
    return words


def _recognise(model: Any, pieces: list[Any], language: str | None) -> str:
    # Detecting the language beforehand takes as long as hearing a piece. `multilingual` detects it in
    # passing, but anew for each piece, and a note's last one may be too short to tell.
    in_passing = language is None and len(pieces) == 1
    texts = []
    for piece in pieces:
        segments, found = model.transcribe(
            piece,
            "en" if in_passing else language,
            multilingual=in_passing,
            condition_on_previous_text=False,  # Given its own text, Whisper can get stuck on one phrase.
        )
        language = found.language
        texts += [segment.text for segment in segments]
    return "".join(texts).strip()


def _check(job: WhisperJob) -> str:
    from topicbus_follower.voice import models

    if (folder := models.find(job.model)) is None:
        return f"the first voice note downloads the speech model {models.describe(job.model)}"
    _language(job, models.load(folder))
    return f"the speech model {job.model} loads"


def _language(job: WhisperJob, model: Any) -> str | None:
    if job.language and job.language not in model.supported_languages:
        raise VoiceError(
            f"The speech model {job.model} does not know the language {job.language}.",
            f"Remove `voice_language`, or set it to one of: {' '.join(sorted(model.supported_languages))}.",
        )
    return job.language or None


if __name__ == "__main__":
    main()
