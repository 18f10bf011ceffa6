"""Lists the commands with their arguments and flags, as their help shows them, and the MCP tools."""

import json
import re
import subprocess
import sys
from pathlib import Path


def commands(cluster):
    program = (sys.executable, "-P", Path(__file__).with_name("help_pages.py"))
    for command, page in json.loads(subprocess.check_output(program, env=cluster.env, text=True)).items():
        yield command
        usage = page.partition("[OPTIONS]")[2].partition("\n\n")[0].replace("COMMAND [ARGS]...", "")
        for place, argument in enumerate(usage.split(), 1):
            yield f"{command}: argument {place}"
            if argument.startswith("["):
                yield f"{command}: argument {place} is optional"
            if "..." in argument:
                yield f"{command}: argument {place} can be repeated"
        for option in re.findall(r"(?m)^  (-.*?)(?:  |$)", page):
            *_, last = words = re.split(r"[ ,/]+", option)
            for flag in (word for word in words if word.startswith("-")):
                yield f"{command}: {flag}{'' if last.startswith('-') else ' VALUE'}"


def mcp_tools(cluster):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    with subprocess.Popen(
        [*cluster.command, "agent", "mcp"], env=cluster.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:

        def send(**message):
            server.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())["result"] if "id" in message else None

        try:
            yield f"server {send(id=1, method='initialize', params=hello)['serverInfo']['name']}"
            send(method="notifications/initialized")
            tools = send(id=2, method="tools/list")["tools"]
        finally:
            server.kill()
    for tool in tools:
        yield tool["name"]
        for argument in tool["inputSchema"].get("properties", ()):
            yield f"{tool['name']}: {argument}"
            if argument not in tool["inputSchema"].get("required", ()):
                yield f"{tool['name']}: {argument} is optional"
