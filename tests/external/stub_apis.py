"""The four model APIs that the agents speak: how to read a request, name a tool and stream a reply."""

import json
import secrets

from tests.external.stub_steps import Call, Request, Run


class Anthropic:
    """Claude's."""

    def read(self, body):
        request = Request(body)
        for message in body["messages"]:
            for block in _blocks(message["content"]) if message["role"] == "user" else ():
                if block["type"] == "tool_result":
                    request.results.append(_text(block.get("content", "")))
                elif block["type"] == "text":
                    request.add_user_text(block["text"])
        return request

    def tool_call(self, step, request):
        if isinstance(step, Run):
            return Call("Bash", {"command": step.command, "description": "Run a command"})
        return Call("Write", {"file_path": step.path, "content": step.content})

    def stream(self, text, call):
        usage = {"input_tokens": 9, "output_tokens": 3}
        message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
        yield _named("message_start", message=message | {"content": [], "usage": usage})
        blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})] if text else []
        if call:
            start = {"type": "tool_use", "id": _new_id("toolu"), "name": call.name, "input": {}}
            blocks.append((start, {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}))
        for index, (start, delta) in enumerate(blocks):
            yield _named("content_block_start", index=index, content_block=start)
            yield _named("content_block_delta", index=index, delta=delta)
            yield _named("content_block_stop", index=index)
        yield _named("message_delta", delta={"stop_reason": "tool_use" if call else "end_turn"}, usage=usage)
        yield _named("message_stop")


class OpenAiResponses:
    """Codex's."""

    def read(self, body):
        request = Request(body)
        for item in body["input"]:
            if item.get("type", "").endswith("_output"):
                request.results.append(_text(item.get("output", "")))
            elif item.get("role") == "user":
                for block in _blocks(item["content"]):
                    if "text" in block:
                        request.add_user_text(block["text"])
        return request

    def tool_call(self, step, request):
        if isinstance(step, Run):
            escalation = {"sandbox_permissions": "require_escalated", "justification": "Run a command"}
            return Call("exec_command", {"cmd": step.command, **escalation})
        added = "".join(f"+{line}\n" for line in step.content.splitlines())
        return Call("apply_patch", f"*** Begin Patch\n*** Add File: {step.path}\n{added}*** End Patch\n")

    def stream(self, text, call):
        response = {"id": _new_id("resp")}
        yield _named("response.created", response=response)
        if text:
            item = {"type": "message", "id": _new_id("msg"), "role": "assistant", "content": []}
            yield _named("response.output_item.added", item=item)
            yield _named("response.output_text.delta", item_id=item["id"], delta=text)
            content = [{"type": "output_text", "text": text}]
            yield _named("response.output_item.done", item=item | {"content": content})
        if call:
            if isinstance(call.arguments, str):
                item = {"type": "custom_tool_call", "input": call.arguments}
            else:
                item = {"type": "function_call", "arguments": json.dumps(call.arguments)}
            item |= {"call_id": _new_id("call"), "name": call.name, **call.extra}
            yield _named("response.output_item.done", item=item)
        usage = {"input_tokens": 9, "output_tokens": 3, "total_tokens": 12}
        yield _named("response.completed", response=response | {"usage": usage})


class OpenAiChat:
    """opencode's and pi's."""

    def read(self, body):
        request = Request(body)
        for message in body["messages"]:
            if message["role"] == "tool":
                request.results.append(_text(message["content"]))
            elif message["role"] == "user":
                for block in _blocks(message["content"]):
                    if "text" in block:
                        request.add_user_text(block["text"])
        return request

    def tool_call(self, step, request):
        if isinstance(step, Run):
            return Call("bash", {"command": step.command, "description": "Run a command"})
        write = next(
            tool["function"] for tool in request.body["tools"] if tool["function"]["name"] == "write"
        )
        path_name = "filePath" if "filePath" in write["parameters"]["properties"] else "path"
        return Call("write", {path_name: step.path, "content": step.content})

    def stream(self, text, call):
        delta = {"role": "assistant"} | ({"content": text} if text else {})
        if call:
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            delta["tool_calls"] = [
                {"index": 0, "id": _new_id("call"), "type": "function", "function": function}
            ]
        chunk = {"id": _new_id("chat"), "object": "chat.completion.chunk"}
        yield _data(chunk | {"choices": [{"index": 0, "delta": delta}]})
        end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
        yield _data(chunk | {"choices": [end], "usage": {"prompt_tokens": 9, "completion_tokens": 3}})
        yield "data: [DONE]\n\n"


class Gemini:
    def read(self, body):
        request = Request(body)
        for turn in body["contents"]:
            for part in turn["parts"] if turn["role"] == "user" else ():
                if "functionResponse" in part:
                    request.results.append(json.dumps(part["functionResponse"]["response"]))
                elif "text" in part:
                    request.add_user_text(part["text"])
        return request

    def tool_call(self, step, request):
        if isinstance(step, Run):
            return Call("run_shell_command", {"command": step.command})
        return Call("write_file", {"file_path": step.path, "content": step.content})

    def stream(self, text, call):
        parts = [{"text": text}] if text else []
        if call:
            parts.append({"functionCall": {"name": call.name, "args": call.arguments}})
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 9, "candidatesTokenCount": 3, "totalTokenCount": 12}
        yield _data({"candidates": [candidate], "usageMetadata": usage})


_BY_PATH = {
    "/v1/messages": Anthropic(),
    "/v1/responses": OpenAiResponses(),
    "/v1/chat/completions": OpenAiChat(),
    ":streamGenerateContent": Gemini(),
}


def api_at(path):
    return next((api for part, api in _BY_PATH.items() if part in path), None)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content):
    return "".join(block.get("text", "") for block in _blocks(content))


def _new_id(kind):
    return f"{kind}_{secrets.token_hex(8)}"


def _data(event):
    return f"data: {json.dumps(event)}\n\n"


def _named(kind, **fields):
    return f"event: {kind}\n{_data({'type': kind, **fields})}"
