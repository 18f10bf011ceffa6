"""Which failures of a download are tried again, and how often."""

import asyncio

import pytest

from topicbus_leader.telegram import downloads
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.results import CallOk, CallUnknown
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import Settings
from topicbus_simulator import Simulator

UNAVAILABLE = "wrong file_id or the file is temporarily unavailable"


@pytest.fixture
def sim():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def waits(monkeypatch):
    """The pauses between tries, which take no time."""
    asked, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: asked.append(seconds) or sleep(0))
    return asked


async def collect(client, file_id):
    pieces = []

    async def write(piece):
        pieces.append(piece)

    await downloads.download(client, file_id, write, lambda problem: None)
    return b"".join(pieces)


class BreakingClient:
    """Each try delivers the next list of pieces. All but the last then break off."""

    def __init__(self, *tries):
        self.tries = list(tries)

    async def call(self, method, params):
        return CallOk({"file_path": "a"})

    async def get_file(self, path, write):
        for piece in self.tries.pop(0):
            await write(piece)
        return CallUnknown("cut") if self.tries else CallOk(None)


def download(sim):
    async def run():
        client = BotClient(Settings(token=sim.token, api_url=sim.api_url))
        try:
            file_id = sim.owner.send_document("a.txt", b"data").attachment.file_id
            return await collect(client, file_id)
        finally:
            await client.close()

    return asyncio.run(run())


def test_a_file_that_is_unavailable_once_is_fetched(sim, waits):
    sim.fail("400", "getFile", reason=UNAVAILABLE)
    assert download(sim) == b"data"


def test_a_file_that_stays_unavailable_is_given_up_after_a_minute(sim, waits):
    sim.fail("400", "getFile", times=None, reason=UNAVAILABLE)

    with pytest.raises(Rejected, match=r"temporarily unavailable.*Send it again"):
        download(sim)
    assert (len(sim.calls("getFile")), sum(waits)) == (7, 63)


def test_a_file_that_is_too_big_is_refused_at_once(sim, waits):
    sim.fail("400", "getFile", reason="file is too big")

    with pytest.raises(Rejected, match="too big"):
        download(sim)


def test_a_download_that_breaks_off_passes_each_byte_on_once(waits):
    client = BreakingClient([b"ab", b"cde"], [b"a"], [b"abc", b"defg", b"h"])
    assert asyncio.run(collect(client, "id")) == b"abcdefgh"


def test_a_download_that_does_not_end_is_refused_at_the_limit(waits):
    with pytest.raises(Rejected, match="over 50 MB"):
        asyncio.run(collect(BreakingClient([bytes(1_000_000)] * 51), "id"))
