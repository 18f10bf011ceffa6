"""`topicbus demo`. tests/external drives its page in a browser."""

import re
import signal
import urllib.request

import psutil
import pytest

from tests.support.cluster import is_running


@pytest.mark.long
def test_the_demo_checks_itself_without_the_user_s_settings(cluster):
    done = cluster.run("demo", "--check", TOPICBUS_OWNER="not even a number")

    assert done.returncode == 0, done.stderr
    assert "All 3 workspaces answered" in done.stdout
    assert cluster.sim.calls() == []


@pytest.mark.long
@pytest.mark.installed
def test_the_demo_serves_its_page_and_ctrl_c_leaves_nothing_behind(cluster):
    demo = cluster.spawn("demo", TMPDIR=str(cluster.root))
    demo.wait_for_log("Ctrl-C")
    children = psutil.Process(demo.pid).children(recursive=True)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    assert opener.open(re.search(r"Open (\S+)", demo.log)[1]).status == 200
    assert len(children) == 4 and len(list(cluster.root.glob("topicbus-demo-*"))) == 1
    assert demo.stop(signal.SIGINT) == 0
    assert not any(is_running(child.pid) for child in children)
    assert not list(cluster.root.glob("topicbus-demo-*"))
