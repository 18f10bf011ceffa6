"""Decodes a voice note and finds the speech in it. Only the Whisper process imports this."""

from typing import Any

import av
import numpy
from faster_whisper.vad import get_speech_timestamps

from topicbus_follower.voice.job import VoiceError

MAX_MINUTES = 20
SAMPLE_RATE = 16_000  # Whisper's.

# Telegram's voice notes are Ogg, MP3 or M4A. FFmpeg also reads playlists, which would name other files.
_FORMATS = "ogg,mp3,mov,wav,flac,matroska"
_PIECE_S = 30  # What Whisper hears at a time.
_MAX_LOST_S = 0.2
_DAMAGED = ("The file is damaged, or is not sound.", "Record it again, or type it.")


def read_speech(path: str) -> list[Any]:
    """Gives the note's samples without its long pauses. Raises `VoiceError` if nobody speaks.

    Whisper must never hear silence or mere noise: it makes up words for them. The samples come in pieces
    that are cut at pauses, since Whisper's memory grows with the length of what it is given.
    """
    samples = _decode(path)
    pieces: list[Any] = []
    for span in get_speech_timestamps(samples, max_speech_duration_s=_PIECE_S) if len(samples) else ():
        part = samples[span["start"] : span["end"]]
        if pieces and len(pieces[-1]) + len(part) <= _PIECE_S * SAMPLE_RATE:
            part = numpy.concatenate([pieces.pop(), part])
        pieces.append(part)
    if not pieces:
        raise no_speech()
    return pieces


def no_speech() -> VoiceError:
    return VoiceError("No speech was heard in it.", "Check the microphone and record it again, or type it.")


def _decode(path: str) -> Any:
    """faster-whisper's own decoder has no limit, and skips damage, which could drop a "not" from an order."""
    resampler = av.AudioResampler(format="flt", layout="mono", rate=SAMPLE_RATE)
    data = bytearray()

    def add(frame: Any) -> float:
        for resampled in resampler.resample(frame):
            data.extend(resampled.to_ndarray().tobytes())
        return len(data) / 4 / SAMPLE_RATE

    try:
        with av.open(path, options={"format_whitelist": _FORMATS}, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise VoiceError(*_DAMAGED)
            for frame in container.decode(audio=0):
                if add(frame) > MAX_MINUTES * 60:
                    raise VoiceError(
                        f"It is longer than {MAX_MINUTES} minutes, which is the limit.", "Send it in parts."
                    )
            # FFmpeg drops a damaged Ogg page without a word, but the last page tells the true length.
            stated_s = (container.duration or 0) / av.time_base if container.format.name == "ogg" else 0
    except FileNotFoundError:
        raise VoiceError("Its file has been removed from the workspace.", "Send it again.") from None
    except (av.FFmpegError, ValueError):
        raise VoiceError(*_DAMAGED) from None
    if stated_s - add(None) > _MAX_LOST_S:
        raise VoiceError(*_DAMAGED)
    return numpy.frombuffer(data, numpy.float32)
