"""Lists the public Python names, with their members and parameters."""

import dis
import importlib.util
import inspect
import re
from importlib.metadata import entry_points
from pathlib import Path

MODULES = ("topicbus", "topicbus.testing", "topicbus_simulator")
# Users get the other classes' instances from these, so the other constructors may change.
CONSTRUCTED = ("Client", "Cluster", "Simulator")
# No page of the docs has these, and only the package itself has a use for them.
INTERNAL = ("T", "latest_progress", "strikes", "is_over")


def python_names():
    for module in map(importlib.import_module, MODULES):
        defined = (
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__
        )
        for name in _public(getattr(module, "__all__", defined)):
            yield from _describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"pytest fixture {name}" for name in _fixture_names())


def _fixture_names():
    """Read from the source, because a release is installed without pytest."""
    plugin = importlib.util.find_spec(entry_points(group="pytest11")["topicbus"].module)
    return re.findall(r"@pytest.fixture.*\ndef (\w+)", Path(plugin.origin).read_text())


def _describe(path, value):
    yield path
    if inspect.isclass(value):
        yield from _members(path, value)
    elif inspect.isfunction(value):
        yield from _parameters(path, value)


def _members(path, cls):
    if cls.__name__ in CONSTRUCTED:
        yield from _parameters(path, cls)
    if hasattr(cls, "__enter__"):
        yield f"{path} is a context manager"
    if issubclass(cls, Exception):
        yield from (
            f"{path} is a {base.__name__}" for base in cls.__mro__[1:] if base.__name__ == "TopicbusError"
        )
    for base in (each for each in cls.__mro__ if each.__module__.startswith("topicbus")):
        for name in _public({*vars(base), *inspect.get_annotations(base), *_set_by_constructor(base)}):
            member = vars(base).get(name)
            yield from _describe(f"{path}.{name}", member if inspect.isfunction(member) else None)


def _set_by_constructor(cls):
    constructor = vars(cls).get("__init__")
    steps = dis.get_instructions(constructor) if inspect.isfunction(constructor) else ()
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def _parameters(path, function):
    if inspect.iscoroutinefunction(function):
        yield f"{path} is async"
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters, 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{path}({'*' if each.kind is each.VAR_POSITIONAL else '**'})"
            continue
        yield f"{path}({each.name})"
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{path}({each.name}) is parameter {place}"
        if each.default is not each.empty:
            yield f"{path}({each.name}) is optional"


def _public(names):
    return sorted(name for name in names if not name.startswith("_") and name not in INTERNAL)
