"""The fault harness's ACP agent. It logs all that it hears, and takes a stop or a steer at any moment.

It speaks raw JSON-RPC under Claude's name, so that its usage limits and its wakings are read as Claude's.
A prompt is a verb, a key such as `k7` and perhaps an argument. The log is the file that is its own argument.
"""

import hashlib
import json
import os
import queue
import random
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

PROMPT = re.compile(r"(\w+) (k\d+)(?: (\S+))?")
OPTIONS = {"Allow": "allow_once", "Always": "allow_always", "Reject": "reject_once"}
TRACKED_FILES = 150


class Agent:
    def __init__(self, log_file):
        self.log_file = log_file
        self.inbox = queue.Queue()
        self.prompts = []  # Those that came while it was at work by itself.
        self.verdicts = {}
        self.turn = None  # The key of the prompt that it works on.
        self.is_cancelled = False
        self.wakes_at = None

    def log(self, what, key, detail=None):
        with open(self.log_file, "a") as log:
            log.write(json.dumps([time.monotonic(), what, key, detail, os.getpid()]) + "\n")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    def update(self, kind, **fields):
        self.send(
            method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
        )

    def say(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": f"{text}\n\n"})

    def serve(self):
        threading.Thread(target=self.read, daemon=True).start()
        while True:
            if self.prompts:
                self.take_turn(self.prompts.pop(0))
            elif self.wakes_at and time.monotonic() >= self.wakes_at:
                self.wake()
            else:
                self.listen(self.wakes_at and self.wakes_at - time.monotonic())

    def read(self):
        for line in sys.stdin:
            self.inbox.put(json.loads(line))
        os._exit(0)

    def listen(self, timeout_s):
        """Handles one message, if one comes in time."""
        try:
            message = self.inbox.get(timeout=timeout_s and max(timeout_s, 0))
        except queue.Empty:
            return
        match message.get("method"):
            case None:
                self.verdicts[message["id"]] = message["result"]["outcome"].get("optionId")
                self.log("verdict", message["id"], self.verdicts[message["id"]])
            case "initialize":
                result = {
                    "protocolVersion": 1,
                    "agentCapabilities": {"sessionCapabilities": {"resume": {}}},
                    "agentInfo": {"name": "@agentclientprotocol/claude-agent-acp", "version": "1"},
                    "_meta": {"steering": {"supported": True}},
                }
                self.send(id=message["id"], result=result)
            case "session/prompt":
                self.is_cancelled = False
                self.prompts.append((message["id"], *self.hear("prompt", message)))
            case "session/cancel":
                self.is_cancelled = True
            case "_session/steering":
                if self.turn:
                    self.log("joined", self.hear("steered", message)[1], self.turn)
                self.send(id=message["id"], result={"outcome": "injected" if self.turn else "promptRequired"})
            case _:
                self.send(id=message["id"], result={"sessionId": "s"})

    def hear(self, what, message):
        text = message["params"]["prompt"][0]["text"]
        verb, key, argument = PROMPT.search(text).groups()
        self.log(what, key, text)
        for path in map(Path, re.findall("Attached file: (.*)", text)):
            self.log("read", path.name, hashlib.sha256(path.read_bytes()).hexdigest())
        return verb, key, argument

    def wait(self, is_over):
        while not is_over() and not self.is_cancelled:
            self.listen(0.02)

    def take_turn(self, prompt):
        request_id, verb, self.turn, argument = prompt
        key, error = self.turn, None
        match verb:
            case "work":
                self.work(float(argument))
            case "ask":
                self.ask()
            case "limit":
                error = self.meet_limit(key, float(argument))
            case "stumble":
                self.work(float(argument))
                error = self.meet_limit(key, float(argument))
            case "wake":
                self.wakes_at = time.monotonic() + float(argument)
            case "send":
                self.send_file(key, int(argument))
            case "edit":
                edit_files(key)
        self.turn = None
        if error:
            self.send(id=request_id, error=error)
        elif self.is_cancelled:
            self.send(id=request_id, result={"stopReason": "cancelled"})
        else:
            self.log("answered", key)
            self.say(f"echo: {key}")
            self.send(id=request_id, result={"stopReason": "end_turn"})

    def work(self, seconds):
        ends_at = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() >= ends_at)

    def ask(self):
        name = f"r{os.urandom(5).hex()}"
        self.log("asked", name, self.turn)
        options = [{"optionId": label, "name": label, "kind": kind} for label, kind in OPTIONS.items()]
        params = {"sessionId": "s", "toolCall": {"toolCallId": name, "title": name}, "options": options}
        self.send(id=name, method="session/request_permission", params=params)
        self.wait(lambda: name in self.verdicts)

    def meet_limit(self, key, seconds):
        """Returns the error that ends the turn, unless this prompt has met its limit before."""
        if f'"limited", "{key}"' in Path(self.log_file).read_text():
            return None
        self.log("limited", key, time.monotonic() + seconds)
        limit = {"status": "rejected", "resetsAt": time.time() + seconds}
        self.update("usage_update", used=1, size=9, _meta={"_claude/rateLimit": limit})
        return {"code": -32603, "message": "You've hit your limit", "data": {"errorKind": "rate_limit"}}

    def wake(self):
        name, self.wakes_at, self.is_cancelled = f"w{os.urandom(5).hex()}", None, False
        self.log("woke", name)
        self.say(f"woke {name}")
        if random.random() < 0.3:
            self.ask()
        origin = {"_claude/origin": {"kind": "task-notification"}}
        self.update("usage_update", used=1, size=9, cost={"amount": 0, "currency": "USD"}, _meta=origin)

    def send_file(self, key, size):
        file = Path(f"{key}-{os.urandom(3).hex()}.out")
        file.write_bytes(data := os.urandom(size))
        self.log("sending", file.name, hashlib.sha256(data).hexdigest())
        command = [sys.executable, "-m", "topicbus", "agent", "send-file", file.name]
        tool = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        self.wait(lambda: tool.poll() is not None)
        if tool.returncode == 0:
            self.log("sent", file.name)


def edit_files(key):
    """Rewrites many files, so that a kill can land inside their undo. It also deletes one and adds one."""
    for old in Path().glob("new-*"):
        old.unlink()
    Path(f"new-{key}").write_text(f"{key}\n")
    for number in range(TRACKED_FILES):
        Path(f"file-{number}").write_text(f"{key} {number}\n")


if __name__ == "__main__":
    Agent(sys.argv[1]).serve()
