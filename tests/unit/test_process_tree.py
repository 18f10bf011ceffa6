"""Known processes are ended with no marker to read, and a reused pid never is."""

import subprocess

import pytest
from msgspec.structs import replace

from topicbus_shared.process.birth import birth_of, process_clock_s, started_before
from topicbus_shared.process.markers import KnownProcess, end_marked


@pytest.fixture
def child():
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as child:
        yield child
        child.kill()


def test_a_known_process_is_ended_and_named_without_its_arguments(child):
    assert end_marked("no such marker", [KnownProcess(birth_of(child.pid), child.pid)]) == ["sleep"]
    assert child.poll() is not None


@pytest.mark.parametrize("earlier", [{"started_s": 0.5}, {"boot": "earlier"}, {"namespace": "another"}])
def test_a_process_that_has_a_known_one_s_pid_and_session_id_is_spared(child, earlier):
    known = KnownProcess(replace(birth_of(child.pid), **earlier), child.pid)

    assert end_marked("no such marker", [known]) == []
    assert child.poll() is None


def test_start_times_are_on_the_process_clock():
    before_s = process_clock_s()
    with subprocess.Popen(["true"]) as child:
        started_s = birth_of(child.pid).started_s

    assert not started_before(started_s, before_s)
    assert started_before(started_s, process_clock_s() + 0.011)
