"""Finds, downloads and loads a Whisper model. Only the Whisper process imports this."""

import contextlib
import errno
import os
from pathlib import Path
from typing import Any

import psutil
from faster_whisper import WhisperModel, available_models, download_model
from huggingface_hub import constants
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError

from topicbus_follower.voice.job import VoiceError
from topicbus_shared.base.text import excerpt

# Without tokenizer.json, faster-whisper would download one at each use.
_FILES = ("model.bin", "config.json", "tokenizer.json", "vocabulary.*")
_MAX_THREADS = 4
_SIZES = {"tiny": "75 MB", "base": "145 MB", "small": "485 MB", "medium": "1.5 GB", "turbo": "1.6 GB"}
_CHOOSE = f"Set `voice_model` to one of {', '.join(_SIZES)}, or to a folder with a model for faster-whisper."


def describe(model: str) -> str:
    return f"{model} (about {_SIZES[model]})" if model in _SIZES else model


def find(model: str) -> Path | None:
    """Finds the model's folder, with no network. Returns None if it has yet to be downloaded."""
    if os.path.isabs(model):
        if not os.path.isdir(model):
            raise VoiceError(f"The speech model's folder {model} does not exist.", _CHOOSE)
        if missing := _missing_files(Path(model)):
            raise VoiceError(f"The speech model's folder {model} lacks {', '.join(missing)}.", _CHOOSE)
        return Path(model)
    if "/" not in model and model not in available_models():
        raise VoiceError(f"There is no speech model named {model}.", _CHOOSE)
    try:
        folder = Path(download_model(model, local_files_only=True))
    except (OSError, ValueError):
        return None
    return None if _missing_files(folder) else folder  # A download that was cut short leaves some files.


def download(model: str) -> Path:
    try:
        folder = Path(download_model(model))
    except (RepositoryNotFoundError, HFValidationError):
        raise VoiceError(f"Hugging Face has no public model named {model}.", _CHOOSE) from None
    except Exception as error:  # Each HTTP library that the hub's client has used has errors of its own.
        raise _download_error(model, error) from None
    # The hub's client never removes what a killed download left.
    for leftover in folder.parents[1].glob("blobs/*.incomplete"):
        with contextlib.suppress(OSError):
            leftover.unlink()
    if missing := _missing_files(folder):
        # With no connection, the hub's client returns the part that it has.
        raise VoiceError(
            f"The speech model {model} could not be downloaded whole: it lacks {', '.join(missing)}.",
            "Check this machine's network and try again, or set another `voice_model`.",
        )
    return folder


def load(folder: Path) -> Any:
    # More threads than cores only wait for each other.
    threads = min(psutil.cpu_count(logical=False) or _MAX_THREADS, _MAX_THREADS)
    try:
        # A GPU would need libraries that the extra does not bring.
        return WhisperModel(str(folder), device="cpu", compute_type="int8", cpu_threads=threads)
    except MemoryError:
        raise
    except Exception as error:  # The tokenizer raises a plain Exception.
        is_downloaded = folder.is_relative_to(constants.HF_HUB_CACHE)
        raise VoiceError(
            f"The speech model in {folder} cannot be loaded: {excerpt(str(error))}",
            f"Remove {folder.parents[1]}, and it is downloaded again." if is_downloaded else _CHOOSE,
        ) from None


def _missing_files(folder: Path) -> list[str]:
    return [name for name in _FILES if not any(path.exists() for path in folder.glob(name))]


def _download_error(model: str, error: BaseException) -> VoiceError:
    while error.__cause__ is not None:  # The outer errors only advise on the hub's Python API.
        error = error.__cause__
    fix = "Check this machine's network and `proxy`, and try again. Or set `voice_model` to a model's folder."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
        fix = f"It needs room in {constants.HF_HUB_CACHE}, and the right to write there. HF_HOME moves that."
    reason = str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__
    return VoiceError(f"The speech model {model} could not be downloaded: {reason}.", fix)
