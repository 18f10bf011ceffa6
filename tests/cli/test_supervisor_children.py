"""The supervisor's rules for its children, with shell scripts in place of followers."""

import asyncio
import contextlib
import os
import signal

import pytest

from topicbus.supervisor import children as children_module
from topicbus.supervisor import handover, process
from topicbus.supervisor.children import Child, Children
from topicbus.supervisor.start_limit import StartLimit
from topicbus_shared.base.waiting import Backoff, background_tasks
from topicbus_shared.config.home import Home

STARTED = 'echo > "/dev/fd/$TOPICBUS_STARTED"'
# It ends a drain once the file `quiet` exists, and exits by itself once `leave` does.
FOLLOWER = f"""trap 'draining=1; touch asked' USR1; echo $0 >> runs; {STARTED}
while sleep 0.01; do
    [ -e leave ] && rm leave && exit 0
    [ -n "$draining" ] && [ -e quiet ] && exit 75
done"""


class Rig:
    def __init__(self, directory, children):
        self.directory, self.children, self.failures = directory, children, []
        children.on_failure = lambda *failure: self.failures.append(failure)

    def want(self, version="v1", script=FOLLOWER, **fields):
        self.children.want({"key": Child("api", (script, version), self.directory, **fields)})

    def touch(self, name):
        (self.directory / name).touch()

    def has(self, name):
        return (self.directory / name).exists()

    @property
    def runs(self):
        return (self.directory / "runs").read_text().split() if self.has("runs") else []


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.fixture
def supervising(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "TOPICBUS_COMMAND", ("sh", "-c"))
    monkeypatch.setattr(children_module, "Backoff", lambda first_s, max_s: Backoff(first_s / 100, max_s))

    @contextlib.asynccontextmanager
    async def supervising():
        lifeline = os.pipe()
        children = Children(Home(tmp_path / "config.toml", tmp_path), process.Launcher(lifeline))
        try:
            async with background_tasks(children.run()):
                yield Rig(tmp_path, children)
        finally:
            await children.stop()
            asyncio.get_running_loop().remove_signal_handler(signal.SIGCHLD)
            for end in lifeline:
                os.close(end)

    return supervising


async def test_a_changed_follower_is_drained_and_then_replaced(supervising):
    async with supervising() as rig:
        rig.want("v1")
        await until(lambda: rig.runs)
        rig.want("v2")
        await until(lambda: rig.has("asked"))
        rig.want("v3")
        assert rig.runs == ["v1"]

        rig.touch("quiet")
        await until(lambda: rig.runs == ["v1", "v3"])
        assert not rig.failures


@pytest.mark.parametrize("is_assigned", [True, False])
async def test_an_unwanted_follower_is_drained_only_if_it_was_in_the_config(supervising, is_assigned):
    async with supervising() as rig:
        rig.want(is_assigned=is_assigned)
        await until(lambda: rig.runs)
        rig.children.want({})
        rig.touch("leave" if is_assigned else "quiet")

        await until(lambda: not rig.children.describe())
        assert rig.runs == ["v1"] and rig.has("asked") != is_assigned


async def test_an_assigned_follower_that_is_wanted_again_as_it_exits_comes_back(supervising):
    async with supervising() as rig:
        rig.want(is_assigned=True)
        await until(lambda: rig.runs)
        rig.children.want({})
        rig.want(is_assigned=True)
        rig.touch("leave")

        await until(lambda: rig.runs == ["v1", "v1"])


async def test_a_follower_of_the_config_that_left_stays_stopped_until_it_changes(supervising):
    async with supervising() as rig:
        rig.touch("leave")
        rig.want("v1")
        await until(lambda: not rig.children.describe())
        rig.want("v1")
        assert not rig.children.describe() and [each.has_left for each in rig.children.hand_over()] == [True]

        rig.want("v2")
        await until(lambda: rig.runs == ["v1", "v2"])


async def test_clean_exits_that_keep_coming_at_once_are_delayed(supervising, caplog):
    async with supervising() as rig:
        rig.want(script="true", is_assigned=True)

        await until(lambda: "keeps exiting at once; starting it again in 0.02 s" in caplog.text)
        assert not rig.failures


@pytest.mark.parametrize(
    ("script", "cause", "output"),
    [
        (r"printf 'one\ntopicbus: No \033 luck.\n\n' >&2; exit 2", r"No \x1b luck.", "one\ntopicbus: No"),
        ("printf 'no end' >&2; exit 1", "no end", "no end\n"),
        ("exit 3", "It ended with status 3.", ""),
        ("echo Online >&2; kill -9 $$", "It was ended by signal 9", "Online\n"),
    ],
)
async def test_a_failure_is_reported_with_its_cause_and_retried(supervising, capfd, script, cause, output):
    async with supervising() as rig:
        rig.want(script=script)
        await until(lambda: len(rig.failures) >= 2)

    assert rig.failures[0][0] == "key" and rig.failures[0][1].startswith(cause)
    assert output in capfd.readouterr().err


async def test_a_follower_that_cannot_be_started_is_retried(supervising, tmp_path):
    async with supervising() as rig:
        rig.children.want({"key": Child("api", (FOLLOWER, "v1"), tmp_path / "later")})
        await until(lambda: rig.failures)
        (tmp_path / "later").mkdir()

        await until(lambda: rig.has("later/runs"))
        assert "No such file" in rig.failures[0][1]


async def test_a_wake_does_not_wait_behind_those_that_came_back_together():
    limit, starting, finish = StartLimit(2), [], asyncio.Event()

    async def start(batch):
        async with limit.place(batch):
            starting.append(batch)
            await finish.wait()

    async with asyncio.TaskGroup() as tasks:
        for batch in (*[1] * 100, 2, 3, 4, 5):
            tasks.create_task(start(batch))
        await until(lambda: len(starting) >= 4)
        assert starting == [1, 1, 2, 3]
        finish.set()
    assert starting[4:6] == [5, 4] and len(starting) == 104


def test_the_first_format_of_the_handover_is_read():
    """Every later build must take over from a supervisor that writes this. Do not change it."""
    received = handover.decode(
        b'{"lock":3,"lifeline":[4,5],"restarts":1,"leaders":[{"pid":70,"stderr":9}],"followers":['
        b'{"key":"k","name":"api","arguments":["follow","/api"],"cwd":"/","is_assigned":false,'
        b'"process":{"pid":71,"stderr":10},"has_left":false,"of_a_later_build":1},'
        b'{"key":"l","name":"web","arguments":[],"cwd":"/","is_assigned":false,"process":null,"has_left":true}]}'
    )

    assert received.descriptors == [3, 4, 5, 9, 10]
    assert [follower.has_left for follower in received.followers] == [False, True]
