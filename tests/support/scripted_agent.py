"""An ACP agent that does what each prompt says. It speaks raw JSON-RPC, so it shares no code with the SDK.

Files in its directory set how it behaves: `logged-out`, `resumable`, `no-load`, `no-modes`, `die-on-load`,
`legacy-models` (as Gemini offers them), `needs-authenticate`, `steerable` and `protocol-2`.
`name` holds the name that it gives, and `after-turn.json` steps that it takes once its next turn has ended.
`next-turn.json` holds the steps of its next turn, whatever the prompt.
`resume-error.json` holds its error for any resume or load, `replay.json` the steps that replay a history, and
`commands.json` the commands that it announces.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

session = None
mode = "auto"
model = "small"
effort = "low"
is_authenticated = False
servers = []
conversation = None  # The id that the history is kept under, once the context has been cleared.
sends_raw_messages = False
collaboration = "default"


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, **fields):
    send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def spend(amount):
    """Tells the session's running total, which outlives the process as opencode's does."""
    saved = history().with_suffix(".cost")
    total = amount + (float(saved.read_text()) if saved.exists() else 0)
    saved.write_text(str(total))
    update("usage_update", used=1, size=2, cost={"amount": total, "currency": "USD"})


def history():
    return Path(f"{conversation or session}.session")


def select(option_id, category, current, values):
    offered = [{"value": value, "name": value.title()} for value in values]
    names = {"id": option_id, "name": category, "category": category}
    return names | {"type": "select", "currentValue": current, "options": offered}


def options():
    return [
        select("m", "model", model, ["small", "large"]),
        select("e", "thought_level", effort, ["low", "high"]),
        select("collaboration_mode", "collaboration_mode", collaboration, ["default", "plan"]),
    ]


def list_sessions(cursor):
    """Gives one session a page, after an empty page as Codex may."""
    files, page = sorted(Path().glob("*.session")), int(cursor or 0)
    found = [
        {
            "sessionId": file.stem,
            "cwd": os.getcwd(),
            "title": file.read_text(),
            "updatedAt": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(file.stat().st_mtime)),
        }
        for file in files[max(page - 1, 0) : page]
    ]
    return {"sessions": found} | ({"nextCursor": str(page + 1)} if page < len(files) else {})


def elicit():
    fields = {
        "colour": {
            "type": "string",
            "oneOf": [{"const": "r", "title": "Red"}, {"const": "b", "title": "Blue"}],
        },
        "colour_other": {"type": "string"},
        "count": {"type": "integer", "title": "How many?", "minimum": 1},
        "extras": {"type": "array", "title": "Extras", "items": {"type": "string", "enum": ["x", "y", "z"]}},
    }
    form = {"type": "object", "properties": fields, "required": ["count"]}
    params = {"sessionId": session, "mode": "form", "message": "Your order", "requestedSchema": form}
    send(id="form", method="elicitation/create", params=params)
    say(f"```\n{json.dumps(json.loads(sys.stdin.readline())['result'])}\n```")


def opened():
    if (commands := Path("commands.json")).exists():
        update("available_commands_update", availableCommands=json.loads(commands.read_text()))
    modes = {
        "currentModeId": mode,
        "availableModes": [{"id": m, "name": m} for m in ("auto", "default", "read-only")],
    }
    offered = {"configOptions": options()}
    if Path("legacy-models").exists():
        models = [{"modelId": name, "name": name.title()} for name in ("small", "large")]
        offered = {"models": {"currentModelId": model, "availableModels": models}}
    return {"sessionId": session, **offered} | ({} if Path("no-modes").exists() else {"modes": modes})


def ask():
    update("tool_call", toolCallId="t1", title="Delete the build", rawInput={"command": "rm -r build"})
    options = [
        {"optionId": "y", "name": "Allow once", "kind": "allow_once"},
        {"optionId": "a", "name": "Always <allow>", "kind": "allow_always"},
        {"optionId": "n", "name": "Reject", "kind": "reject_once"},
    ]
    params = {"sessionId": session, "toolCall": {"toolCallId": "t1"}, "options": options}
    send(id="ask", method="session/request_permission", params=params)
    say(f"chose {json.loads(sys.stdin.readline())['result']['outcome'].get('optionId')}")


def play(steps):
    """Takes the steps of a test's own script."""
    global mode, conversation, collaboration
    for step in steps:
        match step:
            case ["say", text]:
                say(text)
            case ["spend", amount]:
                spend(amount)
            case ["update", kind, fields]:
                update(kind, **fields)
            case ["permission", call, offered]:
                params = {"sessionId": session, "toolCall": call, "options": offered}
                send(id="ask", method="session/request_permission", params=params)
                say(f"chose {json.loads(sys.stdin.readline())['result']['outcome'].get('optionId')}")
            case ["mode", new_mode]:  # Unannounced, unless an "update" step follows.
                mode = new_mode
            case ["clear context"]:  # As Claude does: a new conversation, under the old id.
                conversation = os.urandom(4).hex()
                history().write_text("cleared;")
                if sends_raw_messages:
                    message = {"type": "system", "subtype": "init", "session_id": conversation}
                    send(method="_claude/sdkMessage", params={"sessionId": session, "message": message})
            case ["collaboration", collaboration]:  # As Codex's /plan does.
                update("config_option_update", configOptions=options())
            case ["wait", file]:
                while not Path(file).exists():
                    time.sleep(0.01)
            case ["sleep", seconds]:
                time.sleep(seconds)
            case ["write", file, text]:
                Path(file).write_text(text)
            case ["spawn", file, command]:
                Path(f"{file}.new").write_text(str(subprocess.Popen(command, start_new_session=True).pid))
                Path(f"{file}.new").rename(file)
            case ["fail", error]:
                return {"error": error}
            case ["steering", outcome]:
                request = json.loads(sys.stdin.readline())
                assert request["method"] == "_session/steering"
                send(id=request["id"], result={"outcome": outcome})
                if outcome == "injected":
                    say(f"steered: {request['params']['prompt'][0]['text']}")
            case ["flood", descriptor, text]:  # For ever. Each `#` becomes a number that rises.
                for number in itertools.count():
                    os.write(descriptor, text.replace("#", str(number)).encode())
            case ["exit"]:
                os._exit(1)
            case ["listen"]:
                assert json.loads(sys.stdin.readline())["method"] == "session/cancel"
                return {"stopReason": "cancelled"}
            case _:
                raise ValueError(step)
    return {"stopReason": "end_turn"}


def spawn_tools():
    """One leaves the process group, one ignores SIGTERM, and one has no environment."""
    tools = [
        subprocess.Popen(["sleep", "600"], start_new_session=True),
        subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"], start_new_session=True),
        subprocess.Popen(["/bin/sleep", "600"], env={}, start_new_session=True),
    ]
    Path("pids.new").write_text(json.dumps([os.getpid(), *(tool.pid for tool in tools)]))
    Path("pids.new").rename("pids.json")


def prompt(text, *blocks):
    with open("started.jsonl", "a") as log:
        log.write(json.dumps(text) + "\n")
    earlier = history().read_text()
    history().write_text(f"{earlier}{text};")
    if (once := Path("next-turn.json")).exists():
        steps = json.loads(once.read_text())
        once.unlink()
        return play(steps)
    match text:
        case _ if text.startswith("play "):  # The steps are in the file that it names.
            return play(json.loads(Path(text.removeprefix("play ")).read_text()))
        case "ask":
            ask()
        case "hold":
            while not Path("released").exists():
                time.sleep(0.01)
            say("echo: hold")
        case "tools":
            spawn_tools()
            time.sleep(600)
        case "exit" | "exit leaving a tool":
            if text != "exit":
                subprocess.Popen(["sleep", "600"])
            say("half an answer")
            print("\x1b[31mout of memory\x1b[0m", file=sys.stderr, flush=True)
            os._exit(3)
        case "silent" | "/compact" | "/etc/hosts is silent":
            pass
        case "tool only":
            update("tool_call", toolCallId="t2", title="Read a file")
        case "chatter":
            sys.stderr.write("x" * 2_000_000)
            for number in range(500):
                say(f"{number} ")
        case "halves":
            say("\ud83d"), say("\ude00")
        case "listen":
            say("so far")
            Path("listening").touch()
            assert json.loads(sys.stdin.readline())["method"] == "session/cancel"
            return {"stopReason": "cancelled"}
        case "form":
            elicit()
        case "work":
            update("plan", entries=[{"content": "Find the bug", "priority": "high", "status": "in_progress"}])
            update(
                "tool_call", toolCallId="t3", title="Search", status="completed", rawInput={"pattern": "TODO"}
            )
            say("Looking closely")
            while not Path("released").exists():
                time.sleep(0.01)
            spend(0.126)
            return {
                "stopReason": "end_turn",
                "usage": {"totalTokens": 1234, "inputTokens": 1000, "outputTokens": 234},
            }
        case _ if text.startswith("spend "):
            spend(float(text.removeprefix("spend ")))
            say(f"echo: {text}")
            usage = {"totalTokens": 1000, "inputTokens": 900, "outputTokens": 100}
            return {"stopReason": "end_turn", "usage": usage}
        case _ if blocks:
            say(f"images: {[block['data'] for block in blocks]}")
        case "odd stop":
            return {"stopReason": "bored"}
        case "remember":
            say(f"earlier: {earlier}")
        case "about":
            about = {"mode": mode, "pid": os.getpid(), "env": dict(os.environ), "argv": sys.argv[1:]}
            about |= {"model": model, "effort": effort, "servers": servers}
            say(f"```\n{json.dumps(about)}\n```")
        case _:
            say(f"echo: {text}")
    return {"stopReason": "end_turn"}


for line in sys.stdin:
    request = json.loads(line)
    method, params, reply = request.get("method"), request.get("params"), {"id": request.get("id")}
    sends_raw_messages = sends_raw_messages or "emitRawSDKMessages" in str(params)
    if method == "initialize":
        able = {
            "loadSession": not Path("no-load").exists(),
            "sessionCapabilities": {"resume": {}} if Path("resumable").exists() else {},
        }
        able["sessionCapabilities"]["list"] = {}
        able["promptCapabilities"] = {"image": True}
        info = {"name": Path("name").read_text() if Path("name").exists() else "scripted", "version": "1"}
        version = 2 if Path("protocol-2").exists() else 1
        result = {"protocolVersion": version, "agentCapabilities": able, "agentInfo": info}
        send(**reply, result=result | {"_meta": {"steering": {"supported": Path("steerable").exists()}}})
    elif method == "_session/steering":
        send(**reply, result={"outcome": "promptRequired"})
    elif method == "authenticate":
        is_authenticated = True
        Path("authenticated").write_text(params["methodId"])
        send(**reply, result={})
    elif Path("logged-out").exists() or (Path("needs-authenticate").exists() and not is_authenticated):
        send(**reply, error={"code": -32000, "message": "Authentication required"})
    elif method == "session/new":
        session = os.urandom(4).hex()
        history().touch()
        servers = params["mcpServers"]
        send(**reply, result=opened())
    elif method in ("session/load", "session/resume"):
        session = params["sessionId"]
        if Path("die-on-load").exists():
            os._exit(1)
        elif (error := Path("resume-error.json")).exists():
            send(**reply, error=json.loads(error.read_text()))
        elif not history().exists():
            send(**reply, error={"code": -32002, "message": "Resource not found"})
        elif method == "session/load" and (replay := Path("replay.json")).exists():
            play(json.loads(replay.read_text()))
            send(**reply, result=opened())
        elif method == "session/load":
            say("REPLAYED before the reply")
            send(**reply, result=opened())
            say("REPLAYED after the reply")
        else:
            send(**reply, result=opened())
    elif method == "session/list":
        send(**reply, result=list_sessions(params.get("cursor")))
    elif method == "session/set_config_option" and params["configId"] == "collaboration_mode":
        collaboration = params["value"]
        send(**reply, result={"configOptions": options()})
    elif method == "session/set_config_option":
        model, effort = (params["value"], effort) if params["configId"] == "m" else (model, params["value"])
        send(**reply, result={"configOptions": options()})
    elif method == "session/set_model":
        model = params["modelId"]
        send(**reply, result={})
    elif method == "session/set_mode":
        mode = params["modeId"]
        send(**reply, result={})
    elif method == "session/prompt":
        result = prompt(params["prompt"][0]["text"], *params["prompt"][1:])
        send(**reply, **(result if "error" in result else {"result": result}))
        if (later := Path("after-turn.json")).exists():  # Work that it then starts by itself.
            steps = json.loads(later.read_text())
            later.unlink()
            play(steps)
