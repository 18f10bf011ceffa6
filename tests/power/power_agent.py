"""The handler of the power-loss runs. It notes each prompt off the disk, and syncs its own edits."""

import asyncio
import json
import os
import random
import re
from pathlib import Path

# Few versions, so that later turns need the same git objects as the turns that a cut has spoiled.
VERSIONS = 3
EDITED = ("a", "b", "src/c", "src/deep/d")


def document(prompt):
    """The bytes of the file that comes with a prompt."""
    return random.Random(prompt).randbytes(20_000)


def files_of(version):
    """The files that a turn leaves. Each version has one that the others lack."""
    return {name: f"{name}, version {version}\n" for name in (*EDITED, f"only-{version}/file")}


async def obey(turn):
    prompt = re.search(r"^(say|nap|file|edit) [\d ]+$", turn.text, re.MULTILINE)[0]  # A note may come first.
    with open(Path(os.environ["POWER_LOGS"], f"{Path.cwd().name}.jsonl"), "a") as log:
        log.write(json.dumps(prompt) + "\n")
    match prompt.split():
        case ["nap", _]:
            await asyncio.sleep(0.05)
        case ["file", _]:
            path = Path(re.search("Attached file: (.*)", turn.text)[1])
            if not path.exists() or path.read_bytes() != document(prompt):
                return f"The file of {prompt} is missing or damaged."
        case ["edit", version, _]:
            _edit(int(version))
    return f"echo: {prompt}"


def _edit(version):
    for other in set(range(VERSIONS)) - {version}:
        if (path := Path(f"only-{other}/file")).exists():
            path.unlink()
            _sync(path.parent)
    for name, text in files_of(version).items():
        (path := Path(name)).parent.mkdir(exist_ok=True, parents=True)
        path.write_text(text)
        for each in (path, *path.parents):
            _sync(each)


def _sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)
