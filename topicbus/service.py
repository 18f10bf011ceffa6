"""Running `topicbus up` as a user's service, under systemd or launchd."""

import os
import plistlib
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.launch import TOPICBUS_COMMAND
from topicbus_shared.base.errors import ConfigError, TopicbusError
from topicbus_shared.base.files import write_atomically
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import load_settings

_UNIT = """\
[Unit]
Description=topicbus: coding agents in Telegram topics
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
{environment}
WatchdogSec=30
Restart=on-failure
RestartSec=5
# `up` stops its followers before their leader. Whatever is left after that is killed.
KillMode=mixed
TimeoutStopSec=30

[Install]
WantedBy=default.target
"""
# A service starts with almost no environment. Secrets are not copied, since a unit is no place for them.
_PASSED_VARIABLES = ("PATH", "TOPICBUS_HOME", "TOPICBUS_PROFILE", "XDG_CONFIG_HOME", "XDG_STATE_HOME")


class ServiceDefinition(NamedTuple):
    path: Path
    text: str
    start: Sequence[Sequence[str]]
    stop: Sequence[str]
    advice: str


def systemd_unit(command: Sequence[str], env: Mapping[str, str]) -> str:
    environment = "\n".join(f"Environment={_systemd_quote(f'{name}={value}')}" for name, value in env.items())
    return _UNIT.format(
        command=" ".join(_systemd_quote(word).replace("$", "$$") for word in command), environment=environment
    )


def launchd_plist(label: str, command: Sequence[str], env: Mapping[str, str], log: str) -> str:
    job = {
        "Label": label,
        "ProgramArguments": list(command),
        "EnvironmentVariables": dict(env),
        "ExitTimeOut": 30,
    }
    job |= {
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "StandardOutPath": log,
        "StandardErrorPath": log,
    }
    return plistlib.dumps(job).decode()


def define(home: Home, manager: str | None) -> ServiceDefinition:
    env = {name: os.environ[name] for name in _PASSED_VARIABLES if os.environ.get(name)}
    # A unit's name is ASCII, and a profile's need not be.
    name = "-".join(
        filter(None, ["topicbus", env.get("TOPICBUS_PROFILE", "").encode("punycode").decode().rstrip("-")])
    )
    command = (*TOPICBUS_COMMAND, "up")
    match manager or ("launchd" if sys.platform == "darwin" else "systemd"):
        case "systemd":
            path = (
                Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config")
                / "systemd/user"
                / f"{name}.service"
            )
            ctl = ("systemctl", "--user")
            start = [
                (*ctl, "daemon-reload"),
                (*ctl, "enable", path.name),
                (*ctl, "restart", "--no-block", path.name),
            ]
            advice = f"Its log: journalctl --user -u {name} -f\nTo outlast your login: loginctl enable-linger"
            return ServiceDefinition(
                path, systemd_unit(command, env), start, (*ctl, "disable", "--now", path.name), advice
            )
        case "launchd":
            path, log = Path.home() / "Library/LaunchAgents" / f"{name}.plist", home.state / "up.log"
            domain = f"gui/{os.getuid()}"
            text = launchd_plist(name, command, env, str(log))
            return ServiceDefinition(
                path,
                text,
                [("launchctl", "bootstrap", domain, str(path))],
                ("launchctl", "bootout", f"{domain}/{name}"),
                f"Its log: {log}",
            )
    raise ConfigError("--manager takes systemd or launchd.")


def install(home: Home, service: ServiceDefinition, *, start: bool) -> None:
    if not load_settings(home, {}).token and not home.remote.exists():
        raise ConfigError(f"A service reads the token from {home.config_file}. Run `topicbus init` first.")
    if start and service.path.suffix == ".plist" and service.path.exists():
        _run(service.stop)  # launchd reads a job only when it loads it.
    try:
        service.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(service.path, service.text.encode())
    except OSError as error:
        raise TopicbusError(f"Cannot write {service.path}: {error.strerror}.") from None
    for command in service.start if start else ():
        if failure := _run(command):
            raise TopicbusError(
                f"Wrote {service.path}, but `{' '.join(command)}` failed: {failure}\n"
                "Run it in a login session, or run `topicbus up` under another supervisor."
            )


def dropped_variables() -> list[str]:
    """Settings that this shell has and the service will not."""
    found = (name for name, value in os.environ.items() if value and name not in _PASSED_VARIABLES)
    return sorted(
        name for name in found if re.fullmatch(r"TOPICBUS_\w+|(?i:(https|all)_proxy)|\w+_API_KEY", name)
    )


def uninstall(service: ServiceDefinition) -> str:
    """Returns why it could not be stopped, if so."""
    if not service.path.exists():
        raise TopicbusError(f"No service is installed at {service.path}.")
    failure = _run(service.stop)
    service.path.unlink()
    return failure


def _run(command: Sequence[str]) -> str:
    if not shutil.which(command[0]):
        return f"there is no {command[0]} here"
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    return "" if done.returncode == 0 else done.stderr.strip() or f"status {done.returncode}"


def _systemd_quote(word: str) -> str:
    escaped = re.sub(r'[\\"]', r"\\\g<0>", word).replace("\n", "\\n").replace("%", "%%")
    return escaped if re.fullmatch(r"[\w/:=.+-]+", word) else f'"{escaped}"'
