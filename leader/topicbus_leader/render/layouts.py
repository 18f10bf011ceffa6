"""Lays out the reports that hold Markdown. Run as a program, it does so from its stdin to its stdout."""

import sys

import msgspec
from msgspec import Struct

from topicbus_leader.render.answer import AnswerLayout, lay_out
from topicbus_leader.render.approval import ApprovalLayout, lay_out_approval
from topicbus_leader.render.cost import render_cost
from topicbus_protocol.items import ApprovalAsked, Ended
from topicbus_shared.config.settings import Settings

_COST_OF_ANY_REPORT = 5

MarkdownReport = Ended | ApprovalAsked


class Layout(Struct, frozen=True):
    answer: AnswerLayout = AnswerLayout()  # Empty unless the report ends a turn.
    approval: ApprovalLayout = ApprovalLayout()  # Empty unless the report asks for one.


class LayoutJob(Struct, frozen=True):
    """Reports, with the only settings that their layout depends on. So no secret leaves the leader."""

    reports: list[MarkdownReport]
    activity: str
    rich_messages: bool

    def cost(self) -> int:
        """Estimates the work, in the units of `render_cost`."""
        return sum(_COST_OF_ANY_REPORT + render_cost(_words(report)) for report in self.reports)

    def run(self) -> list[Layout]:
        settings = Settings(activity=self.activity, rich_messages=self.rich_messages)
        return [
            Layout(answer=lay_out(report, settings))
            if isinstance(report, Ended)
            else Layout(approval=lay_out_approval(report))
            for report in self.reports
        ]


def _words(report: MarkdownReport) -> str:
    if isinstance(report, Ended):
        return report.text
    names = (option.name for option in report.options)
    return "\n\n".join([report.title, report.reason, report.detail, report.said, *names])


if __name__ == "__main__":
    job = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=LayoutJob)
    sys.stdout.buffer.write(msgspec.msgpack.encode(job.run()))
