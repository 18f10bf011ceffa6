"""The handler behind most tests. It notes each prompt, then does what the prompt says."""

import asyncio
import json
import os
import subprocess
import time
from pathlib import Path


async def obey(turn):
    with open("started.jsonl", "a") as log:
        log.write(json.dumps(turn.text) + "\n")
    verb, _, rest = turn.text.partition(" ")
    match verb:
        case "hold":
            while not Path("released").exists():
                await asyncio.sleep(0.01)
        case "sh":
            subprocess.run(rest.partition("\n\n")[0], shell=True, check=True)
            return "done"
        case "choose":
            return f"chose {await turn.ask('Which?', rest.split())}"
        case "twice":
            return (
                f"chose {await turn.ask('First?', ['Yes', 'No'])} {await turn.ask('Second?', ['Yes', 'No'])}"
            )
        case "chatter":
            for number in range(int(rest)):
                turn.notify(f"post {number}")
            return f"chose {await turn.ask('Which?', ['Yes', 'No'])}"
        case "send":
            await turn.send_file(rest, "as asked")
        case "report":
            turn.progress(rest)
            while not Path("released").exists():
                await asyncio.sleep(0.01)
            return f"{rest}, and the rest"
        case "file":
            return Path(rest).read_text()
        case "value":
            return json.loads(rest)
        case "raise":
            raise {"exit": SystemExit, "cancel": asyncio.CancelledError}.get(rest, ValueError)(rest)
        case "stall":  # Blocks the follower's event loop for this long, and then until it is released.
            time.sleep(float(rest))
            while not Path("released").exists():
                time.sleep(0.01)
        case "thread":
            await asyncio.to_thread(time.sleep, 600)
        case "nap":
            await asyncio.sleep(float(rest.split()[0]))
        case "long":
            return "\n\n".join(
                [f"echo: {turn.text} {'.' * 3000}", *(f"more: {rest} {n} {'.' * 3000}" for n in (1, 2))]
            )
        case "env":
            return f"```\n{subprocess.check_output('env', text=True)}{dict(os.environ)}\n```"
    return f"echo: {turn.text}"
