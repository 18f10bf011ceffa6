"""What a runner can ask of its follower: to ask the user, to tell them, and to remember things."""

import asyncio
import secrets
from collections.abc import Sequence

from topicbus_follower.runners.base import Runner
from topicbus_protocol.items import MAX_OPTIONS, ApprovalAnswer, ApprovalAsked, Notice, Option, Report
from topicbus_protocol.messages import AgentPost, Done
from topicbus_shared.base.errors import Unreachable
from topicbus_shared.base.text import encodable, redact
from topicbus_shared.bus.requests import request
from topicbus_shared.config.home import Home
from topicbus_shared.db.database import Database
from topicbus_shared.journal import memory, reports
from topicbus_shared.journal.ownership import end_agent

_MAX_DETAIL = 2900
_MAX_NOTICE = 100_000


class JournalHost:
    def __init__(self, home: Home, workspace_id: str, db: Database, runner: Runner, token: str) -> None:
        self._home = home
        self._workspace_id = workspace_id
        self._db = db
        self._runner = runner
        self._token = token
        self._prompt_id: str | None = None  # The turn that may ask.
        self._requests: dict[str, tuple[ApprovalAsked, asyncio.Future[ApprovalAnswer | None]]] = {}

    def open_turn(self, prompt_id: str) -> None:
        self._prompt_id = prompt_id

    def close_turn(self) -> None:
        self._prompt_id = None
        for _, waiting in self._requests.values():
            if not waiting.done():
                waiting.set_result(None)

    def ask_again(self) -> None:
        """A restored store may not know the open requests. Any other ignores this."""
        for asked, _ in self._requests.values():
            self.report(asked)

    def choose(self, choice: ApprovalAnswer) -> None:
        _, waiting = self._requests.get(choice.request_id, (None, None))
        if waiting is None or waiting.done():
            self.notify("That answer came too late: the agent no longer waits for it.")
        else:
            waiting.set_result(choice)

    async def ask(
        self,
        title: str,
        detail: str,
        options: Sequence[Option],
        *,
        is_question: bool = False,
        takes_text: bool = False,
    ) -> ApprovalAnswer | None:
        if self._prompt_id is None or not options:
            return None
        request_id = secrets.token_hex(8)
        words = (self.tidy(title), self.tidy_options(options), self.tidy(detail))
        asked = ApprovalAsked(request_id, self._prompt_id, *words, is_question, takes_text)
        answer: asyncio.Future[ApprovalAnswer | None] = asyncio.get_running_loop().create_future()
        self._requests[request_id] = (asked, answer)
        self.report(asked)
        try:
            return await answer
        finally:
            del self._requests[request_id]

    def notify(self, text: str) -> None:
        self.report(Notice(self.tidy(text, _MAX_NOTICE)))

    async def send_file(self, name: str, data: bytes, caption: str) -> None:
        post = AgentPost(
            secrets.token_hex(8), self._workspace_id, self.tidy(caption, 900), encodable(name)[-255:]
        )
        while True:
            try:
                await request(self._home, post, Done, file=data)
                return
            except Unreachable:
                await asyncio.sleep(0.5)

    def report(self, report: Report) -> None:
        """Writes keep their order, so it is on disk before the turn's end is."""
        self._db.submit("turn.report", lambda tx: reports.add(tx, report))

    def recall(self, key: str) -> str:
        return memory.recall(self._db.read, self._runner.description, key)

    def default_model(self) -> str:
        return memory.default_model(self._db.read)

    async def remember(self, key: str, value: str) -> None:
        agent = self._runner.description
        await self._db.write("session.save", lambda tx: memory.remember(tx, agent, key, value))

    async def end_agent(self) -> None:
        # The tree first: once the agent is gone, a tool with a cleared environment cannot be traced to it.
        await end_agent(self._db)
        await self._runner.close()

    def tidy(self, text: str, limit: int = _MAX_DETAIL) -> str:
        if len(text) > limit:
            text = f"{text[: limit - 100]}\n… and {len(text) - limit + 100:,} more characters"
        return redact(encodable(text), self._token)

    def without_token(self, text: str) -> str:
        """For what must stay exact, where `tidy` would also hide whatever looks like one."""
        return text.replace(self._token, "<token>") if self._token else text

    def tidy_options(self, options: Sequence[Option]) -> tuple[Option, ...]:
        return tuple(
            Option(encodable(each.id), self.tidy(each.name), each.effect) for each in options[:MAX_OPTIONS]
        )
