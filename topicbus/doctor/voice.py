"""Checks what would transcribe a voice note. It downloads nothing."""

import asyncio
import os
from pathlib import Path

from topicbus.doctor.findings import Finding, failed, passed
from topicbus_follower.runners.process import is_installed, parse_command
from topicbus_follower.voice import extra
from topicbus_follower.voice.job import VoiceError
from topicbus_follower.voice.transcriber import run_whisper
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings


def check_voice(home: Home, settings: Settings) -> Finding:
    if settings.transcribe_command:
        return _check_command(settings.transcribe_command)
    if not extra.is_installed():
        return passed("voice", f"voice notes are off; this turns them on: {extra.install_command()}")
    try:
        return passed("voice", asyncio.run(run_whisper(home, settings, "", lambda status: None)))
    except VoiceError as error:
        return failed("voice", error.cause, error.fix or f"Run: {extra.install_command()}")


def _check_command(line: str) -> Finding:
    try:
        command = parse_command(line, "transcribe_command")
    except ConfigError as error:
        return failed("voice", "transcribe_command cannot be read", str(error))
    if is_installed(command, Path.cwd()):
        return passed("voice", f"{command[0]} is installed")
    if os.sep in command[0] and not os.path.isabs(command[0]):
        return passed("voice", f"{command[0]} is looked for in each workspace's directory")
    return failed(
        "voice", f"{command[0]} was not found, or cannot be run", "Install it, or correct transcribe_command."
    )
