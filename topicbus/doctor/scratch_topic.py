"""The topic in which `doctor --live` makes its calls: made for one run, and removed however that ends."""

import asyncio
import contextlib
import secrets

from topicbus_leader.api import BotClient, CallFailure, CallOk, CallRefused, ErrorKind, read_status
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.config.home import Home

_TRIES = 3
_LONGEST_FLOOD_WAIT_S = 60
# A third to a half of the chat's flood limit, which leaves the rest to a leader that may be running.
_PRIVATE_GAP_S, _GROUP_GAP_S = 2.0, 7.0


class RunInterrupted(Exception):
    """The user has asked to stop."""


class NoAnswer(Exception):
    """A call failed in a way that says nothing of the behaviour that it was to try."""

    def __init__(self, failure: CallFailure) -> None:
        self.failure = failure


class ScratchTopic:
    """Owns the topic, any message that has landed outside it, and the pace of the calls.

    A stop takes effect between calls, so that nothing is made without its id being known.
    """

    def __init__(
        self, client: BotClient, home: Home, chat_id: int, send_rate: float | None, stop: asyncio.Event
    ) -> None:
        # A leader claims a topic that its bot made only by a workspace's title, which this cannot be.
        self.name = f"topicbus doctor {secrets.token_hex(4)}"
        self.is_group = chat_id < 0
        self.may_exist = False
        self.strays: list[int] = []
        self._client = client
        self._home = home
        self._chat_id = chat_id
        self._thread_id: int | None = None
        self._stop = stop
        usual_gap_s = _GROUP_GAP_S if self.is_group else _PRIVATE_GAP_S
        self._gap_s = usual_gap_s if send_rate is None else send_rate and 2 / send_rate

    async def create(self) -> CallOk | CallRefused:
        try:
            result = await self.call("createForumTopic", name=self.name)
        except NoAnswer as error:
            self.may_exist = not isinstance(error.failure, CallRefused)
            raise
        self.may_exist = isinstance(result, CallOk)
        if isinstance(result, CallOk) and isinstance(result.result, dict):
            self._thread_id = result.result.get("message_thread_id")
        return result

    @property
    def is_known(self) -> bool:
        return self._thread_id is not None

    async def pause(self, seconds: float) -> None:
        if await wait_for_event(self._stop, seconds):
            raise RunInterrupted

    async def call(self, method: str, **fields: object) -> CallOk | CallRefused:
        """Makes a call in the topic, and waits out a flood limit. Raises `NoAnswer` or `RunInterrupted`."""
        wait_s = self._gap_s if self.is_known else 0
        for _ in range(_TRIES):
            await self.pause(wait_s)
            result = await self._call_once(method, **fields)
            if not isinstance(result, CallOk | CallRefused):
                raise NoAnswer(result)
            if isinstance(result, CallOk) or result.kind is not ErrorKind.FLOOD:
                return result
            if (wait_s := result.retry_after_s) > _LONGEST_FLOOD_WAIT_S:
                break
        assert isinstance(result, CallRefused)
        raise NoAnswer(result)

    async def send(self, method: str = "sendMessage", **fields: object) -> CallOk | CallRefused:
        result = await self.call(method, disable_notification=True, **fields)
        match result:
            case CallOk({"message_id": int(message_id)} as sent) if (
                sent.get("message_thread_id") != self._thread_id
            ):
                self.strays.append(message_id)
        return result

    async def delete(self) -> bool:
        """Deletes the topic, also after a stop. Returns whether it is gone."""
        if self.may_exist and self.is_known and not self._is_a_workspace_home():
            self.may_exist = not await self._remove("deleteForumTopic")
        return not self.may_exist

    async def delete_strays(self) -> bool:
        self.strays = [
            each for each in self.strays if not await self._remove("deleteMessage", message_id=each)
        ]
        return not self.strays

    async def _remove(self, method: str, **fields: object) -> bool:
        for tries_left in reversed(range(_TRIES)):
            match await self._call_once(method, **fields):
                case CallOk() | CallRefused(ErrorKind.TOPIC_GONE):  # An earlier try may have worked.
                    return True
                case CallRefused(ErrorKind.FLOOD, _, wait_s) if wait_s <= _LONGEST_FLOOD_WAIT_S:
                    pass
                case CallRefused():
                    break
                case _:
                    wait_s = 1
            await asyncio.sleep(wait_s if tries_left else 0)
        return False

    async def _call_once(self, method: str, **fields: object) -> CallOk | CallFailure:
        topic = {} if "message_id" in fields else {"message_thread_id": self._thread_id}
        return await self._client.call(method, {"chat_id": self._chat_id, **topic, **fields})

    def _is_a_workspace_home(self) -> bool:
        """A user who writes in the topic is offered to move a workspace there, and may have done so."""
        with contextlib.suppress(TopicbusError):
            homes = {(each.chat_id, each.thread_id) for each in read_status(self._home).workspaces}
            return (self._chat_id, self._thread_id) in homes
        return False
