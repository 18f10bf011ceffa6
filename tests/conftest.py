import asyncio
import contextlib
import gc
import inspect
import os
import shutil
import signal
from urllib.parse import urlsplit

import pytest
from hypothesis import is_hypothesis_test, settings

from tests.support import lag, warm
from tests.support.cluster import Cluster

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.register_profile("postgres", settings.get_profile("seeded"), max_examples=30)  # For the SQL alone.
settings.load_profile("seeded")

# At the default of 700, each worker spends much of its start collecting among objects that imports keep.
gc.set_threshold(50_000)

warm.keep_build()

# A shell ignores SIGINT in a background job, and every process that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

BATCH = 6  # The most tests that a worker is given at once.

# Without these, Chromium calls its maker's servers as it starts.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def pytest_addoption(parser):
    parser.addoption("--lag", choices=lag.NAMES, default="", help="make one step slow, to show races")
    parser.addoption("--store", choices=("sqlite", "postgres"), default="sqlite", help="the leader's engine")


def pytest_configure(config):
    config.addinivalue_line("markers", "installed: starts the installed command, not a warm interpreter")
    config.addinivalue_line("markers", "long: takes ten seconds or more, so it is started early")
    config.addinivalue_line("markers", "postgres: needs PostgreSQL, so it runs only with --store=postgres")
    config.addinivalue_line("markers", "sqlite: is about SQLite itself, so --store=postgres leaves it out")
    if config.getoption("store") == "postgres":
        settings.load_profile("postgres")
    if config.getoption("lag") == "test":
        lag.slow_tests()
    if hasattr(config, "workerinput"):
        # Linux shares the CPU between sessions first. Each process of a cluster has one of its own, so
        # workers that shared one would starve, and with them their simulators.
        os.setsid()
    else:  # Workers use their controller's server.
        stack = contextlib.ExitStack()
        stack.enter_context(warm.server())
        if config.getoption("store") == "postgres":
            from tests.support import postgres

            stack.enter_context(postgres.shared_server())
        config.add_cleanup(stack.close)
    if getattr(config.option, "maxschedchunk", 0) is None:
        config.option.maxschedchunk = BATCH


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs each `async def` test in an event loop of its own."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}))
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    if item.config.getoption("store") == "postgres":
        from tests.support import postgres

        postgres.flush_lent_stores()
    return result


@pytest.hookimpl(trylast=True)  # After deselection.
def pytest_collection_modifyitems(config, items):
    """Starts the long tests first, one in each batch, so that no worker is left alone with one at the end.

    Those that are marked `long(together=True)` share the first batch.
    """
    other_engine = "sqlite" if config.getoption("store") == "postgres" else "postgres"
    items[:] = [item for item in items if not item.get_closest_marker(other_engine)]
    together, long, properties, rest = [], [], [], []
    for item in items:
        if mark := item.get_closest_marker("long"):
            (together if mark.kwargs.get("together") else long).append(item)
        else:
            (properties if is_hypothesis_test(getattr(item, "obj", None)) else rest).append(item)
    for number, item in enumerate(long + properties):
        rest.insert(number * BATCH, item)
    items[:] = together + rest


@pytest.fixture
def database():
    """The URL of an empty database, for a test that is marked `postgres`."""
    from tests.support import postgres

    with postgres.new_database() as url:
        yield url


@pytest.fixture
def cluster(request, tmp_path_factory, pytestconfig):
    """Every test that uses it also checks that no log holds the token or an unexpected traceback."""
    is_installed = request.node.get_closest_marker("installed")
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), warm=not is_installed)
    cluster.env["TEST_LAG"] = pytestconfig.getoption("lag")
    secrets = [cluster.sim.token]
    if pytestconfig.getoption("store") == "postgres":
        cluster.configure(store=(url := request.getfixturevalue("database")))
        secrets.append(urlsplit(url).password)
    yield cluster
    logs = cluster.logs()
    cluster.close()
    for name, log in logs.items():
        print(f"--- {name}\n{log[-3000:]}")
    for log in logs.values():
        assert not [secret for secret in secrets if secret in log]
        assert log.count("Traceback") == log.count("The handler failed")


@pytest.fixture
def leader(cluster):
    return cluster.lead()


@pytest.fixture
def api(cluster, leader):
    """A workspace served by tests/support/handlers.py, under a leader."""
    return cluster.follow("api")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect
