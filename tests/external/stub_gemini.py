"""A scripted model behind Gemini's API. It picks its reply by what it is asked, never by count."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "gemini-2.5-flash"


def reply(request):
    parts = [part for turn in request["contents"] if turn["role"] == "user" for part in turn["parts"]]
    if "functionResponse" in parts[-1]:
        failed = "error" in parts[-1]["functionResponse"]["response"]
        return {"text": "I could not write it." if failed else "I wrote **hello.txt**."}
    asked = [part.get("text", "") for part in parts]
    if "write hello" in asked[-1]:
        arguments = {"file_path": "hello.txt", "content": "hello from the agent\n"}
        return {"functionCall": {"name": "write_file", "args": arguments}}
    if "pineapple" in asked[-1]:
        return {"text": "pineapple"}
    return {"text": f"I remember the file: {any('write hello' in text for text in asked)}"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if ":streamGenerateContent" not in self.path:
            self.send_error(404)
            return
        candidate = {"content": {"role": "model", "parts": [reply(request)]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 9, "candidatesTokenCount": 3, "totalTokenCount": 12}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(
            f"data: {json.dumps({'candidates': [candidate], 'usageMetadata': usage})}\n\n".encode()
        )

    def log_message(self, *_):
        pass


def serve():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
