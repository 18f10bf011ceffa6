"""Starts the simulator, a leader and the followers, and stops them all again."""

import asyncio
import contextlib
import functools
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from topicbus.demo.samples import make_samples
from topicbus.following import TOPICBUS
from topicbus_follower.runners.presets import preset
from topicbus_follower.workspace import locate
from topicbus_leader import overview
from topicbus_leader.overview import WorkspaceStatus
from topicbus_shared.errors import TopicbusError
from topicbus_shared.paths import find_home
from topicbus_shared.text import printable
from topicbus_simulator import Message, Simulator

T = TypeVar("T")

_WAIT_S = 120
_STOP_S = 15
_WORD = "pineapple"


class _Demo:
    def __init__(self, simulator: Simulator, scratch: Path) -> None:
        self.simulator = simulator
        self._scratch = scratch
        self._processes: list[tuple[str, subprocess.Popen[bytes], Path]] = []
        # None of the user's own settings, so that the demo cannot reach a real bot.
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("TOPICBUS_")} | {
            "TOPICBUS_HOME": str(scratch / "home"),
            "TELEGRAM_BOT_TOKEN": simulator.token,
            "TOPICBUS_API_URL": simulator.api_url,
            "TOPICBUS_OWNER": str(simulator.owner.id),
            "TOPICBUS_SEND_RATE": "0",
        }

    def start(self, name: str, *arguments: str) -> None:
        log = self._scratch / f"{len(self._processes)}.log"
        with log.open("wb") as output:
            # Its own process group, so that Ctrl-C comes here and they are stopped in order.
            process = subprocess.Popen(
                [*TOPICBUS, *arguments],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        self._processes.append((name, process, log))

    def online(self) -> list[WorkspaceStatus]:
        workspaces = asyncio.run(overview.status(find_home(self.env))).workspaces
        return [each for each in workspaces if each.online and each.thread_id]

    def wait(self, what: str, found: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + _WAIT_S
        while not (result := found()):
            for name, process, log in self._processes:
                if process.poll() is not None:
                    raise TopicbusError(
                        f"The demo's {name} exited:\n{log.read_text(errors='replace')[-2000:]}"
                    )
            if time.monotonic() > deadline:
                raise TopicbusError(f"The demo waited {_WAIT_S} s for {what}.")
            time.sleep(0.05)
        return result

    def stop(self) -> None:
        _on_signals(signal.SIG_IGN)
        for group in (self._processes[1:], self._processes[:1]):  # The followers, then their leader.
            for _, process, _ in group:
                process.terminate()
            for _, process, _ in group:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_S)
                process.kill()
                process.wait()


def run_demo(directories: Sequence[Path], agent: str | None, *, check: bool, port: int) -> None:
    paths = list(dict.fromkeys(locate(directory, None).path for directory in directories))
    bundled = shlex.join([sys.executable, "-P", "-m", "topicbus.demo.agent"])
    runner = ("--agent", preset(agent).name) if agent else ("--acp", bundled)
    _on_signals(signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="topicbus-demo-"))).resolve()
        try:
            demo = _Demo(stack.enter_context(Simulator(port=port)), scratch)
        except OSError as error:
            raise TopicbusError(f"Cannot listen on port {port}: {error.strerror}. Try --port 0.") from None
        stack.callback(demo.stop)
        try:
            print("Starting a simulated Telegram, a leader and the followers…", flush=True)
            paths = paths or make_samples(scratch)
            demo.start("leader", "leader")
            for path in paths:
                demo.start(f"follower for {path.name}", "follow", str(path), "--no-promote", *runner)
            workspaces = demo.wait(
                "its workspaces", lambda: found if len(found := demo.online()) == len(paths) else None
            )
            if check:
                _check(demo, workspaces, real=agent is not None)
            else:
                _invite(demo, workspaces, real=agent is not None)
        except KeyboardInterrupt:
            if check:
                raise TopicbusError("The check was stopped before it was done.") from None
            print("\nStopping…", flush=True)


def _invite(demo: _Demo, workspaces: list[WorkspaceStatus], *, real: bool) -> None:
    print(f"\nOpen {demo.simulator.page_url}\n")
    for workspace in workspaces:
        print(printable(f"  {workspace.slot}  {workspace.name:<8} {workspace.path}"))
    if not real:
        print("\nIn a topic, write `list`, `read README.md` or `run ls -l`.")
    print(f"To look inside: TOPICBUS_HOME={demo.env['TOPICBUS_HOME']} {sys.argv[0]} status")
    print("Ctrl-C stops everything.", flush=True)
    while True:
        time.sleep(3600)


def _check(demo: _Demo, workspaces: list[WorkspaceStatus], *, real: bool) -> None:
    prompt = f"Use no tools. Reply with this one word: {_WORD}" if real else "list"
    sent = [(each, demo.simulator.owner.say(prompt, thread_id=each.thread_id)) for each in workspaces]
    for workspace, message in sent:
        answer = demo.wait(
            f"an answer from {workspace.name}", functools.partial(_reply_to, demo.simulator, message)
        )
        files = sorted(name for name in os.listdir(workspace.path) if not name.startswith("."))
        expected = [_WORD] if real else [Path(workspace.path).name, *files[:10]]
        if not all(word.lower() in answer.text.lower() for word in expected):
            raise TopicbusError(f"{workspace.name} gave a wrong answer:\n{answer.text}")
        print(printable(f"ok  {workspace.slot} {workspace.name}: {' '.join(answer.text.split())[:70]}"))
    print(f"All {len(sent)} workspaces answered.")


def _reply_to(simulator: Simulator, prompt: Message) -> Message | None:
    thread = simulator.messages(prompt.chat_id, prompt.thread_id)
    replies = (message for message in thread if message.reply_to == prompt.message_id)
    return next(
        (reply for reply in replies if reply.buttons not in (["Skip"], ["Stop"])), None
    )  # Not a preview.


def _on_signals(handler: Callable[..., object] | signal.Handlers) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handler)
