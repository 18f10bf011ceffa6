"""Starts the simulator, the leader and the followers, and stops them all again."""

import asyncio
import contextlib
import functools
import json
import os
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from topicbus.demo.coding import CHECK
from topicbus.demo.samples import CHECKED, SERVED, UNOPENED, make_samples
from topicbus.demo.supervisor import DemoCluster, Supervisor
from topicbus.testing import Cluster
from topicbus_follower.runners.presets import preset
from topicbus_follower.workspace import locate_workspace
from topicbus_leader.api import WorkspaceStatus, read_status
from topicbus_protocol.messages import AgentPost, Done
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.base.terminal import stop_on_hangup
from topicbus_shared.base.text import printable
from topicbus_shared.bus.requests import request
from topicbus_shared.config.home import make_private
from topicbus_simulator import Message, Simulator

T = TypeVar("T")

_WAIT_S = 120
_SUPERVISE_EVERY_S = 0.2
_WELCOME = "This is the demo. Write “help” to see what its agent can do, or /open for another repository."
_TOUR_WELCOME = "This is the demo. Write “tour” to go from a change to a pull request, or “help” for more."
_DEMO_AGENT, _HASTY_AGENT = "demo", "hasty"
_CHECK_WORD = "pineapple"
# How the button data of a preview starts. Releases keep it, so that old buttons go on working.
_PREVIEW_ACTIONS = ("stop:", "skip:")


def run_demo(directories: Sequence[Path], agent: str | None, *, check: bool, port: int) -> None:
    """Runs the demo until it is stopped, or with `check` until every workspace has answered one prompt."""
    paths = list(dict.fromkeys(locate_workspace(directory, None).path for directory in directories))
    real_agent = preset(agent).name if agent else None
    _on_signals(signal.default_int_handler)
    stop_on_hangup()
    with tempfile.TemporaryDirectory(prefix="topicbus-demo-") as scratch:
        runner = ("--agent", real_agent or _DEMO_AGENT, *["--allow-branch"] * (not paths))
        try:
            cluster = DemoCluster(Path(scratch), port)
        except OSError as error:
            raise TopicbusError(f"Cannot listen on port {port}: {error.strerror}. Try --port 0.") from None
        supervisor = Supervisor(cluster)
        try:
            print("Starting a simulated Telegram, a leader and the followers…", flush=True)
            root = cluster.root / "code"
            _write_config(cluster, root, real_agent or _DEMO_AGENT)
            supervisor.add_leader()
            env = cluster.env | cluster.for_samples
            for path in (paths := paths or make_samples(root, SERVED, env)):
                supervisor.add_follower(path, runner)
            workspaces = _wait_for(cluster, "its workspaces", lambda: _all_online(cluster, len(paths)))
            if check:
                _check(cluster, workspaces, real_agent=real_agent is not None)
            else:
                make_samples(root, UNOPENED, env)
                supervisor.add_up()
                _wait_for(cluster, "`topicbus up`", lambda: _has_up_and_standby(cluster))
                _invite(cluster, supervisor, workspaces, real_agent=real_agent is not None)
                _supervise(supervisor)
        except KeyboardInterrupt:
            if check:
                raise TopicbusError("The check was stopped before it was done.") from None
            _tell("\nStopping…")
        finally:
            _on_signals(signal.SIG_IGN)
            supervisor.stop()
            cluster.close()


def _write_config(cluster: Cluster, root: Path, agent: str) -> None:
    command = [sys.executable, "-P", "-m", "topicbus.demo.agent", str(cluster.root)]
    quoted = functools.partial(json.dumps, ensure_ascii=False)  # These are TOML's strings and lists too.
    make_private(cluster.home.state)
    # /run is safe to allow, since only the page's secret address can write as the owner.
    options = f"agent = {quoted(agent)}\nallow_run = true\n"
    cluster.home.config_file.write_text(
        f"roots = {quoted([str(root)])}\n"
        f"[agents.{_DEMO_AGENT}]\ncommand = {quoted(command)}\n"
        f"[agents.{_HASTY_AGENT}]\ncommand = {quoted([*command, _HASTY_AGENT])}\n"
        f"[[projects]]\npath = {quoted(str(root))}\n{options}"
        + "".join(
            f"[[projects]]\npath = {quoted(str(root / name))}\n{options}check = {quoted(CHECK)}\n"
            for name in CHECKED
        ),
        encoding="utf-8",
    )


def _has_up_and_standby(cluster: Cluster) -> bool:
    status = read_status(cluster.home)
    return bool(status.supervisors and status.standbys)


def _all_online(cluster: Cluster, count: int) -> list[WorkspaceStatus] | None:
    workspaces = read_status(cluster.home).workspaces
    online = [workspace for workspace in workspaces if workspace.online and workspace.thread_id]
    return online if len(online) == count else None


def _wait_for(cluster: Cluster, what: str, condition: Callable[[], T | None]) -> T:
    """Polls `condition` until it returns something. Fails at once if a process of the demo has exited."""
    deadline = time.monotonic() + _WAIT_S
    while not (result := condition()):
        for process in cluster.processes:
            if not process.running:
                raise TopicbusError(f"One of the demo's processes exited:\n{process.log[-2000:]}")
        if time.monotonic() > deadline:
            raise TopicbusError(f"The demo waited {_WAIT_S} s for {what}.")
        time.sleep(0.05)
    return result


def _invite(
    cluster: Cluster, supervisor: Supervisor, workspaces: list[WorkspaceStatus], *, real_agent: bool
) -> None:
    """Says where the page is and what to try there."""
    has_samples = Path(workspaces[0].path).is_relative_to(cluster.root)
    lines = [
        "",
        f"Open {cluster.sim.page_url}",
        "Keep that address to yourself: its page can run commands.",
        "",
    ]
    lines += [f"  {workspace.slot}  {workspace.name:<8} {workspace.path}" for workspace in workspaces]
    if not real_agent:
        for workspace in workspaces:
            welcome = _TOUR_WELCOME if has_samples else _WELCOME
            asyncio.run(request(cluster.home, AgentPost(secrets.token_hex(8), workspace.slot, welcome), Done))
    lines += [""]
    if not real_agent:
        lines += [f"In a topic, write {'`tour` or ' * has_samples}`help`."]
    if has_samples:
        lines += [
            "/ship pushes to a temporary directory, and its pull requests come from a stand-in for `gh`."
        ]
    else:
        lines += ["These directories are your own, so /ship really commits and pushes there, as you."]
    lines += [f"Send /open to start an agent in {' or '.join(UNOPENED)}."]
    lines += [
        "",
        "Try to break it: `kill -9` any of these, or an agent, as often as you like, even mid-turn.",
    ]
    lines += supervisor.describe()
    if not real_agent:
        lines += ["Or write `kill leader`, `kill follower` or `kill agent` in a topic."]
    lines += ["", f"To look inside: TOPICBUS_HOME={cluster.home.state} {sys.argv[0]} status"]
    lines += ["This process plays Telegram, so the chat ends with it. Ctrl-C stops everything."]
    print("\n".join(map(printable, lines)), flush=True)


def _supervise(supervisor: Supervisor) -> None:
    while True:
        for line in supervisor.restart_exited():
            _tell(printable(line))
        time.sleep(_SUPERVISE_EVERY_S)


def _check(cluster: Cluster, workspaces: list[WorkspaceStatus], *, real_agent: bool) -> None:
    prompt = f"Use no tools. Reply with this one word: {_CHECK_WORD}" if real_agent else "list"
    sent = [(workspace, cluster.user.say(prompt, thread_id=workspace.thread_id)) for workspace in workspaces]
    for workspace, message in sent:
        answer = _wait_for(
            cluster, f"an answer from {workspace.name}", functools.partial(_find_answer, cluster.sim, message)
        )
        files = sorted(name for name in os.listdir(workspace.path) if not name.startswith("."))
        expected = [_CHECK_WORD] if real_agent else [Path(workspace.path).name, *files[:10]]
        if not all(word.lower() in answer.text.lower() for word in expected):
            raise TopicbusError(f"{workspace.name} gave a wrong answer:\n{answer.text}")
        print(printable(f"ok  {workspace.slot} {workspace.name}: {' '.join(answer.text.split())[:70]}"))
    print(f"All {len(sent)} workspaces answered.")


def _find_answer(simulator: Simulator, prompt: Message) -> Message | None:
    """Finds the bot's reply to a prompt, other than a preview of the turn's progress."""
    thread = simulator.messages(prompt.chat_id, prompt.thread_id)
    replies = (message for message in thread if message.reply_to == prompt.message_id)
    return next((reply for reply in replies if not _is_preview(reply)), None)


def _is_preview(message: Message) -> bool:
    buttons = (button for row in message.keyboard for button in row)
    return any(button.get("callback_data", "").startswith(_PREVIEW_ACTIONS) for button in buttons)


def _tell(text: str) -> None:
    with contextlib.suppress(OSError):  # The terminal may have been closed.
        print(text, flush=True)


def _on_signals(handler: Callable[..., object] | signal.Handlers) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)
