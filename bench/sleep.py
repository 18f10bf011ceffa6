"""What sleeping workspaces hold under `topicbus up`, and what waking one costs."""

import json
import shlex
import subprocess
import sys
import time

import psutil

from bench.report import against, median, row, spread
from bench.rig import Rig, cpu_s, rig, rss_mib
from topicbus.testing import Process, wait_for
from topicbus_leader.api import read_status

_SLEEPERS = 100
_IDLE_S = 30
_WAKES = 15
# How much CPU an agent spends before it reads its first request.
_AGENT_STARTS_S = {"instant": 0.0, "typical": 0.5}


def sleepers() -> None:
    """One in ten has answered a prompt."""
    with rig() as ours:
        up = _start(ours)
        for number in range(_SLEEPERS):
            ours.threads = [_open(ours, "instant", f"w{number}")]
            if number % 10 == 0:
                ours.latency()
        _wait_until_asleep(ours)
        time.sleep(12)
        pids = [up.pid, *(child.pid for child in psutil.Process(up.pid).children(recursive=True))]
        before_s = cpu_s(*pids)
        time.sleep(_IDLE_S)
        share = (cpu_s(*pids) - before_s) / _IDLE_S * 100
        name = f"{_SLEEPERS} sleeping workspaces"
        row(f"{name}, memory", f"{len(pids)} processes", against(sum(map(rss_mib, pids)), 150, "MiB"))
        row(f"{name}, CPU", "", against(share, 1, "% of a core"))


def waking() -> None:
    """From a prompt being available to the agent having it. The answer's way back is as for any prompt."""
    with rig() as ours:
        _start(ours)
        for agent in _AGENT_STARTS_S:
            ours.threads = [_open(ours, agent, agent)]
            ours.latency()
            woken, direct, spent = [], [], []
            for _ in range(_WAKES):
                _wait_until_asleep(ours)
                direct.append(_resume_directly(ours, agent))
                woken.append(ours.latency())
                spent.append(sum(psutil.Process(wait_for(lambda: _follower_pid(ours))).cpu_times()[:2]))
            row(f"Starting an agent directly ({agent})", spread(direct))
            extra_s = median(woken) - median(direct)
            row(f"Waking its workspace ({agent})", spread(woken), against(extra_s, 1, "s more"))
            row("The woken follower's CPU", spread(spent))


def _command(agent: str) -> list[str]:
    return [sys.executable, "-m", "bench.agent", str(_AGENT_STARTS_S[agent])]


def _start(ours: Rig) -> Process:
    agents = (
        f"[agents.{agent}]\ncommand = {json.dumps(shlex.join(_command(agent)))}\n"
        for agent in _AGENT_STARTS_S
    )
    ours.home.config_file.parent.mkdir(parents=True, exist_ok=True)
    ours.home.config_file.write_text("".join(agents))
    ours.home.config_file.chmod(0o600)
    ours.configure(roots=ours.root, sleep_after=1, max_slots=_SLEEPERS)
    up = ours.spawn("up")
    up.wait_until(lambda: read_status(ours.home).leader, "a leader")
    return up


def _open(ours: Rig, agent: str, name: str) -> int:
    """Returns the new workspace's topic."""
    (directory := ours.root / name).mkdir()
    opening = ours.spawn("workspace", "open", str(directory), "--agent", agent)
    assert opening.exit_status() == 0, opening.log
    return wait_for(
        lambda: next(
            (each.thread_id for each in read_status(ours.home).workspaces if each.name == name), None
        )
    )


def _follower_pid(ours: Rig) -> int | None:
    return next((each.pid for each in read_status(ours.home).workspaces if each.pid), None)


def _wait_until_asleep(ours: Rig) -> None:
    wait_for(
        lambda: all(each.asleep and not each.pid for each in read_status(ours.home).workspaces), 120, 0.2
    )
    time.sleep(0.3)  # For the last follower to finish exiting.


def _resume_directly(ours: Rig, agent: str) -> float:
    requests = [{"method": "initialize"}, {"method": "session/resume"}]
    requests.append({"method": "session/prompt", "params": f"time {time.monotonic()}"})
    lines = "".join(f"{json.dumps(request | {'id': number})}\n" for number, request in enumerate(requests))
    subprocess.run(_command(agent), input=lines, text=True, env=ours.env, capture_output=True, check=True)
    return ours.heard_after()
