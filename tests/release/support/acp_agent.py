"""A small ACP agent. It answers with its session, its model and the prompt, or asks for permission."""

import json
import os
import sys

session = None
model = "small"


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def settings():
    models = [{"value": name, "name": name.capitalize()} for name in ("small", "medium", "large")]
    choice = {"id": "m", "name": "Model", "category": "model", "type": "select", "options": models}
    return {"configOptions": [choice | {"currentValue": model}]}


def ask_permission():
    options = [
        {"optionId": "yes", "name": "Allow", "kind": "allow_once"},
        {"optionId": "no", "name": "Reject", "kind": "reject_once"},
    ]
    params = {"sessionId": session, "toolCall": {"toolCallId": "t", "title": "Deploy"}, "options": options}
    send(id="permission", method="session/request_permission", params=params)
    return json.loads(sys.stdin.readline())["result"]["outcome"].get("optionId")


def answer(prompt):
    text = f"permission: {ask_permission()}" if prompt == "deploy" else f"{session} {model}: {prompt}"
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    send(method="session/update", params={"sessionId": session, "update": update})


for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params")
    match request.get("method"):
        case "initialize":
            result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
        case "session/new":
            session = f"session-{os.urandom(4).hex()}"
            result = {"sessionId": session} | settings()
        case "session/load":
            session = params["sessionId"]
            result = settings()
        case "session/set_config_option":
            model = params["value"]
            result = settings()
        case "session/prompt":
            answer(params["prompt"][0]["text"])
            result = {"stopReason": "end_turn"}
        case _:
            continue
    send(id=request["id"], result=result)
