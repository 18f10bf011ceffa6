"""A leader, a follower or a supervisor may run for days after its files were upgraded.

If it then imported a topicbus module for the first time, that would be new code among old.
"""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Each of these runs only as its process starts.
AT_START = {
    "leader/topicbus_leader/process/wiring.py": {"topicbus_leader.process.metrics"},
}


def imports_inside_functions(path):
    return {
        name
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in (
            [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
        )
        if name.startswith("topicbus")
    }


def test_a_long_running_process_imports_its_own_code_as_it_starts():
    folders = ("leader", "follower", "shared", "protocol", "topicbus/supervisor")
    found = {
        str(path.relative_to(ROOT)): late
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        if path != ROOT / "topicbus/supervisor/check.py"  # A process of its own.
        and re.search(r"(?m)^ +(from|import) topicbus", path.read_text())
        and (late := imports_inside_functions(path))
    }

    assert found == AT_START
