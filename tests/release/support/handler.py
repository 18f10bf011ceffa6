"""The handler that both versions run. It notes each prompt in started.jsonl, then does what it says."""

import asyncio
import json
import os
from pathlib import Path


async def obey(turn):
    with open("started.jsonl", "a") as log:
        log.write(json.dumps(turn.text) + "\n")
    if turn.files:
        return "read " + " ".join(file.path.read_text() for file in turn.files if file.mime == "text/plain")
    verb, _, rest = turn.text.partition(" ")
    match verb:
        case "hold":
            while not Path("released").exists():
                await asyncio.sleep(0.02)
        case "choose":
            return f"chose {await turn.ask(f'Which {rest}?', ['Red', 'Blue'])}"
        case "write":
            Path("notes.txt").write_text(f"{rest}\n")
        case "send":
            await turn.send_file(rest, "as asked")
        case "raise":
            raise ValueError(rest)
        case "variables":
            return " ".join(f"`{name}`" for name in os.environ if name.startswith("TOPICBUS_"))
    return f"echo: {turn.text}"
