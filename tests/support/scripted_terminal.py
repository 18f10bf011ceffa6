"""The terminal program of scripted_agent.py. It has Claude's flags, and never puts its terminal right.

Each line is added to the session, except `quit`, `fail`, `/clear` and `!COMMAND`.
"""

import json
import os
import subprocess
import sys
import termios
from pathlib import Path

flags = dict(zip(sys.argv[1::2], sys.argv[2::2], strict=True))
hook = json.loads(flags["--settings"])["hooks"]["SessionStart"][0]["hooks"][0]["command"]


def open_session(session):
    history = Path(f"{session}.session").absolute()
    started = json.dumps({"session_id": session, "transcript_path": str(history)})
    subprocess.run(hook, shell=True, input=started, text=True, check=True)
    return history


history = open_session(flags.get("--resume") or flags["--session-id"])
settings = termios.tcgetattr(0)
settings[3] &= ~termios.ECHO
termios.tcsetattr(0, termios.TCSANOW, settings)
print(f"\x1b[?1049h\x1b[?25lso far: [{history.read_text() if '--resume' in flags else ''}]", flush=True)
for line in map(str.strip, sys.stdin):
    if line in ("quit", "fail"):
        sys.exit(3 if line == "fail" else 0)
    elif line == "/clear":
        history = open_session(os.urandom(4).hex())
    elif line.startswith("!"):
        subprocess.run(line[1:], shell=True, check=True)
    else:
        with history.open("a") as file:
            file.write(f"{line};")
    print(f"did {line}", flush=True)
