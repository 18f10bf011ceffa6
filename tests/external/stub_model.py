"""A scripted model for real agents. It picks its reply by what it is asked, never by count.

    model.on("fix it", Say("Looking."), Run("ls"), Write("a.txt", "one"), Say("Done."))

When the newest prompt holds those words, the model takes the steps in order. A reply runs up to the next
tool call, and the number of tool results since the prompt says which reply is due. A later rule wins.
A step may also be a function, which gets the `Request` and returns a step or None. It may block.
"""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.external.stub_apis import api_at
from tests.external.stub_steps import Call, Drop, Fail, Run, Say, Write

__all__ = ["Call", "Drop", "Fail", "Model", "Run", "Say", "Write"]


class Model:
    """Serves the model APIs of all five agents on one loopback port."""

    def __init__(self):
        self.requests = []  # All that the agent has asked, without its requests for a title.
        self._rules = [("", [Say("No rule matches.")])]
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def on(self, words, *steps):
        self._rules.append((words, steps))

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def reply(self, request):
        """Returns the steps of one reply: any text, and then at most one tool call or failure."""
        if request.wants_title:
            return [Say('{"title": "A title"}')]
        self.requests.append(request)
        steps = next(steps for words, steps in reversed(self._rules) if words in request.prompt)
        calls_made, reply = len(request.results), []
        for step in steps:
            if calls_made:
                calls_made -= isinstance(step, Call | Run | Write)
            elif step := step(request) if callable(step) else step:
                reply.append(step)
                if not isinstance(step, Say):
                    break
        return reply or [Say("The script has ended.")]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "count_tokens" in self.path:
            self._send(200, "application/json", json.dumps({"input_tokens": 9}))
        elif api := api_at(self.path):
            self._answer(api, api.read(body))
        else:
            self.send_error(404)

    def _answer(self, api, request):
        steps = self.server.model.reply(request)
        if isinstance(last := steps[-1], Fail):
            self._send(last.status, "application/json", json.dumps(last.body), last.headers)
            return
        if isinstance(last, Drop):
            self._send(200, "text/event-stream", next(api.stream("", None))[:20], {"Content-Length": "9999"})
            return
        text = "".join(step.text for step in steps if isinstance(step, Say))
        call = api.tool_call(last, request) if isinstance(last, Run | Write) else last
        self._send(
            200, "text/event-stream", "".join(api.stream(text, None if isinstance(call, Say) else call))
        )

    def _send(self, status, content_type, text, headers=None):
        with contextlib.suppress(ConnectionError):  # The agent was stopped or killed meanwhile.
            self.send_response(status)
            for name, value in {"Content-Type": content_type, **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
