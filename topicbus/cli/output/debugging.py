"""Prints the lines of `topicbus tap`, and the steps of `topicbus trace`."""

import json
from collections import Counter
from datetime import datetime

from topicbus.cli.output.terminal import print_json, print_line
from topicbus_leader.api import Trace
from topicbus_protocol.messages import TapDropped, TapLine
from topicbus_shared.base.text import plural

_MAX_IDS = 3


def print_tap_json(line: TapLine | TapDropped) -> None:
    print_json({"dropped": line.count} if isinstance(line, TapDropped) else line)


def print_tap_line(line: TapLine | TapDropped) -> None:
    if isinstance(line, TapDropped):
        print_line(f"… dropped {plural(line.count, 'line')}, because this tap fell behind")
        return
    words = [f"{_time_of_day(line.time)} {line.direction:<3} {line.peer:<14} {line.kind:<10}"]
    if line.size:  # Only an envelope has one.
        numbers = {"epoch": line.epoch, "gen": line.generation, "counter": line.counter, "size": line.size}
        words += [f"{name}={'-' if number is None else number}" for name, number in numbers.items()]
    words += [kind if count == 1 else f"{kind}×{count}" for kind, count in Counter(line.items).items()]
    words += [*line.prompts[:_MAX_IDS], *["…"] * (len(line.prompts) > _MAX_IDS)]
    words += filter(None, [line.outcome, line.detail and f"({line.detail})"])
    if line.refused:
        words.append(f"REFUSED {line.refused}")
    if line.payload is not None:
        words.append(json.dumps(line.payload, ensure_ascii=False))
    print_line(" ".join(words))


def print_trace(trace: Trace, *, as_json: bool) -> None:
    if as_json:
        print_json(trace)
        return
    where = f"{trace.state} in {trace.workspace}" if trace.workspace else "no workspace has got it"
    print_line(f"Prompt {trace.id}: {where}")
    day = None
    for step in trace.steps:
        if day != (day := datetime.fromtimestamp(step.time).date()):
            print_line(str(day))
        other_id = f"[{step.turn_id}] " if step.turn_id != trace.id else ""
        elapsed = f"+{step.time - trace.steps[0].time:.3f} s"
        print_line(f"{_time_of_day(step.time)} {elapsed:>12}  {step.step:<9}{other_id}{step.detail}".rstrip())
    if trace.waiting_for:
        print_line(f"It waits for {trace.waiting_for}.")


def _time_of_day(at: float) -> str:
    return datetime.fromtimestamp(at).time().isoformat("milliseconds")
