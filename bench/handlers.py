"""What the followers and the plain bot do with a prompt: say how long ago it was available."""

import asyncio
import os
import socket
import time
from pathlib import Path

_bench = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)


async def work(turn):
    started_at = time.monotonic()
    verb, _, rest = turn.text.partition(" ")
    if verb == "time":
        _bench.sendto(b"%f" % (started_at - float(rest)), os.environ["BENCH_SOCKET"])
    elif verb == "work":
        await asyncio.sleep(float(rest))
        return "Done."
    elif verb == "file":
        return Path(rest).read_text()
    elif verb == "hold":
        await asyncio.Event().wait()
    return f"Done: **{rest}**" if verb == "answer" else None


async def plain_bot():
    """aiogram's own polling, with nothing stored."""
    from aiogram import Bot, Dispatcher
    from aiogram.client.session.aiohttp import AiohttpSession
    from aiogram.client.telegram import TelegramAPIServer

    session = AiohttpSession(api=TelegramAPIServer.from_base(os.environ["TOPICBUS_API_URL"]))
    (dispatcher := Dispatcher()).message()(work)
    await dispatcher.start_polling(Bot(os.environ["TELEGRAM_BOT_TOKEN"], session))


if __name__ == "__main__":
    asyncio.run(plain_bot())
