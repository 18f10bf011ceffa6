"""The least ACP agent. Like the handler, it says how long ago its prompt was available.

Its argument, if any, is how many seconds of CPU its start takes.
"""

import json
import os
import re
import socket
import sys
import time

_RESULTS = {
    "initialize": {"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": {"resume": {}}}},
    "session/new": {"sessionId": "bench"},
    "session/prompt": {"stopReason": "end_turn"},
}
# A turn with no text fails, and the next prompt would then start another agent.
_ANSWER = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Done."}}


def _send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def main() -> None:
    while sys.argv[1:] and time.process_time() < float(sys.argv[1]):
        pass
    bench = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    for line in sys.stdin:
        received_at, request = time.monotonic(), json.loads(line)
        if request.get("method") == "session/prompt" and (sent := re.search(r"time ([\d.]+)", line)):
            bench.sendto(b"%f" % (received_at - float(sent[1])), os.environ["BENCH_SOCKET"])
            _send(method="session/update", params={"sessionId": "bench", "update": _ANSWER})
        if "id" in request:
            _send(id=request["id"], result=_RESULTS.get(request["method"], {}))


if __name__ == "__main__":
    main()
