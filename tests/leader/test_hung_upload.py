"""An upload that Telegram never answers."""

from msgspec.structs import replace

from topicbus_leader.telegram.client import BotClient, OutgoingFile
from topicbus_leader.telegram.results import CallUnknown
from topicbus_shared.config.settings import Settings


async def test_a_small_file_is_given_up_on_almost_as_soon_as_a_message(cluster):
    settings = replace(Settings(), api_url=cluster.sim.api_url, token=cluster.sim.token, request_timeout=0.1)
    client = BotClient(settings)
    cluster.sim.fail("hang", "sendDocument")
    file = OutgoingFile("notes.txt", 500, [bytes(500)])
    result = await client.call("sendDocument", {"chat_id": cluster.chat_id, "document": file})
    await client.close()

    assert result == CallUnknown("no reply within 0.2 s")
