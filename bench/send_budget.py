"""What a user sees of ten agents at work, with default settings and the simulator's flood limits."""

import asyncio
import contextlib
import itertools
import random
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench import report
from bench.rig import REPOSITORY
from topicbus.testing import Cluster, Workspace, wait_for
from topicbus_simulator import Message, Simulator

AGENTS = 10
RUN_S = 240
READ_S = 6  # How long the user takes to answer.
POSTS_PER_S = 2


async def agent(turn):
    """Streams progress and asks at a random time in each period. The chatty one also posts twice a second."""
    name, period_s, *flags = turn.text.split()
    is_chatty = "chatty" in flags
    dice = random.Random(name)

    async def stream():
        for step in itertools.count():
            turn.progress(f"step {step}")
            if is_chatty:
                turn.notify(f"Finished step {step}.")
            await asyncio.sleep(1 / POSTS_PER_S)

    began = time.monotonic()
    for period in itertools.count():
        ask_at = began + (period + dice.random()) * int(period_s)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stream(), ask_at - time.monotonic())
        await turn.ask(f"Go on? Asked at {time.monotonic()}", ["Yes", "No"])


@dataclass
class Request:
    """When it was asked, and when the user saw each thing."""

    workspace: Workspace
    asked_at: float
    shown_at: float
    on_dashboard_at: float | None = None
    tapped_at: float | None = None
    closed_at: float | None = None


class Watcher:
    """Looks at the chat as a user would, and answers each request."""

    def __init__(self, cluster: Cluster, workspaces: list[Workspace]) -> None:
        self.cluster, self.workspaces = cluster, workspaces
        self.requests: dict[int, Request] = {}
        self.longest_gap_s = 0.0
        self._previews = {each.name: ("", time.monotonic()) for each in workspaces}

    def look(self) -> None:
        now = time.monotonic()
        general = self.cluster.sim.messages(self.cluster.chat_id)
        dashboard = next((message.text for message in general if message.pinned), "")
        needing_user = dashboard.partition("Needs you\n")[2].partition("\n\n")[0]
        for workspace in self.workspaces:
            preview = ""
            for message in workspace.messages:
                if "Asked at" in message.text:
                    self._look_at_request(workspace, message, workspace.name in needing_user, now)
                elif message.buttons == ["Stop"]:
                    preview = message.text
            shown, since = self._previews[workspace.name]
            self.longest_gap_s = max(self.longest_gap_s, now - since)
            if preview != shown:
                self._previews[workspace.name] = (preview, now)

    def _look_at_request(
        self, workspace: Workspace, message: Message, on_dashboard: bool, now: float
    ) -> None:
        asked_at = float(message.text.partition("Asked at ")[2].split()[0])
        request = self.requests.setdefault(message.message_id, Request(workspace, asked_at, now))
        if request.tapped_at is None:
            if on_dashboard:
                request.on_dashboard_at = request.on_dashboard_at or now
            if now > request.shown_at + READ_S:
                self.cluster.user.tap(message, "Yes")
                request.tapped_at = now
        elif not message.buttons:
            request.closed_at = request.closed_at or now


def watch(ask_every_s: int, *, in_group: bool) -> tuple[Watcher, int]:
    """Returns what the user saw, and how many calls the flood limits slowed or refused."""
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Cluster(Path(root))) as cluster:
        cluster.sim.stop()
        cluster.sim = sim = Simulator(flood_limits=True).start()
        cluster.user = sim.owner
        cluster.chat_id = sim.add_group("Team") if in_group else sim.owner.id
        cluster.env |= {"TELEGRAM_BOT_TOKEN": sim.token, "PYTHONPATH": str(REPOSITORY)}
        cluster.configure(api_url=sim.api_url, chat=cluster.chat_id, send_rate="", activity="", dashboard="")
        cluster.lead()
        workspaces = [cluster.workspace(f"w{n}", "--handler", f"{__name__}:agent") for n in range(AGENTS)]
        for workspace in workspaces:
            workspace.process = cluster.spawn("follow", str(workspace.path), *workspace.arguments)
        wait_for(lambda: all(workspace.messages for workspace in workspaces), 300)
        time.sleep(60 if in_group else 5)  # Making the topics has used the budget.
        for workspace in workspaces:
            workspace.say(f"{workspace.name} {ask_every_s}" + " chatty" * (workspace is workspaces[0]))
        watcher, ends_at = Watcher(cluster, workspaces), time.monotonic() + RUN_S
        while time.monotonic() < ends_at:
            watcher.look()
            time.sleep(0.05)
        return watcher, sim.throttled_calls()


def budget() -> None:
    for in_group, ask_every_s in ((False, 120), (False, 60), (True, 60)):
        watcher, throttled = watch(ask_every_s, in_group=in_group)
        print(f"{'A group' if in_group else 'A private chat'}, each agent asking every {ask_every_s} s")
        answered = [request for request in watcher.requests.values() if request.tapped_at]
        shown_s = [request.shown_at - request.asked_at for request in watcher.requests.values()]
        listed_s = [each.on_dashboard_at - each.asked_at for each in answered if each.on_dashboard_at]
        closed_s = [each.closed_at - each.tapped_at for each in answered if each.closed_at]
        targets = (
            [report.against(report.median(shown_s), 5, "s"), "", ""]
            if in_group
            else [
                report.against(max(shown_s), 2, "s"),
                report.against(max(listed_s), 5, "s") if len(listed_s) == len(answered) else "MISSED",
                report.against(watcher.longest_gap_s, 30, "s"),
            ]
        )
        report.row("  approval shown", _spread(shown_s, len(shown_s)), targets[0])
        report.row("  dashboard says so", _spread(listed_s, len(answered)), targets[1])
        report.row("  longest gap in a preview", f"{watcher.longest_gap_s:.1f} s", targets[2])
        report.row("  buttons closed", _spread(closed_s, len(answered)))
        report.row("  calls slowed or refused", str(throttled))


def _spread(times_s: list[float], out_of: int) -> str:
    figures = f"{report.median(times_s):.1f} s, worst {max(times_s):.1f}" if times_s else "never"
    return f"{figures} ({len(times_s)}/{out_of})"
