import asyncio
import inspect
import os

import pytest

from tests.support.cluster import make_repository
from topicbus_follower.git import checkpointer


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs each `async def` test of this folder in an event loop of its own."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}))
    return True


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setattr(checkpointer, "_TIMEOUT_S", 30)  # A busy machine must not cost a turn its checkpoint.
    make_repository(tmp_path / "work")
    return tmp_path.resolve() / "work"
