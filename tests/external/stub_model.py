"""A scripted model behind OpenAI's chat API. It picks its reply by what it is asked, never by count."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def reply(request):
    messages = request["messages"]
    if not request.get("tools"):
        return {"content": "A title"}
    if messages[-1]["role"] == "tool":
        return {"content": "I wrote **hello.txt**."}
    asked = [json.dumps(message["content"]) for message in messages if message["role"] == "user"]
    if "write hello" in asked[-1]:
        arguments = json.dumps({"filePath": "hello.txt", "content": "hello from the agent\n"})
        call = {
            "index": 0,
            "id": "call_1",
            "type": "function",
            "function": {"name": "write", "arguments": arguments},
        }
        return {"tool_calls": [call]}
    if "pineapple" in asked[-1]:
        return {"content": "pineapple"}
    return {"content": f"I remember the file: {any('write hello' in text for text in asked)}"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        delta = reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        finish = "tool_calls" if "tool_calls" in delta else "stop"
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for choice in ({"delta": {"role": "assistant", **delta}}, {"delta": {}, "finish_reason": finish}):
            chunk = {"id": "c", "object": "chat.completion.chunk", "choices": [{"index": 0, **choice}]}
            usage = (
                {"usage": {"prompt_tokens": 9, "completion_tokens": 3}} if "finish_reason" in choice else {}
            )
            self.wfile.write(f"data: {json.dumps(chunk | usage)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


def serve():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
