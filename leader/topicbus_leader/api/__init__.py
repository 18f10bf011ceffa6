"""All that the command line and the Python API may use of the leader's code. import-linter checks this.

Each name is imported on first use, so that `topicbus status` does not pay for aiohttp.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from topicbus_leader.bus.tap import tap_shows as tap_shows
    from topicbus_leader.chat.digest_view import describe_digest as describe_digest
    from topicbus_leader.chat.group_upgrade import read_upgraded_settings as read_upgraded_settings
    from topicbus_leader.chat.slash_commands import parse_own_command as parse_own_command
    from topicbus_leader.chat.slash_commands import unescape as unescape
    from topicbus_leader.model.address import is_basic_group as is_basic_group
    from topicbus_leader.model.notes import NoteKind as NoteKind
    from topicbus_leader.model.search import Search as Search
    from topicbus_leader.model.state import WorkspaceRecord as WorkspaceRecord
    from topicbus_leader.process.main import require_promotable as require_promotable
    from topicbus_leader.process.main import run_leader as run_leader
    from topicbus_leader.process.store_copy import copy_store as copy_store
    from topicbus_leader.process.store_copy import export_store as export_store
    from topicbus_leader.process.store_copy import require_empty_database as require_empty_database
    from topicbus_leader.store.event_log import LogEntry as LogEntry
    from topicbus_leader.store.schema import STORE_SCHEMA as STORE_SCHEMA
    from topicbus_leader.telegram.client import BotClient as BotClient
    from topicbus_leader.telegram.results import CallFailure as CallFailure
    from topicbus_leader.telegram.results import CallOk as CallOk
    from topicbus_leader.telegram.results import CallRefused as CallRefused
    from topicbus_leader.telegram.results import ErrorKind as ErrorKind
    from topicbus_leader.telegram.results import advice as advice
    from topicbus_leader.telegram.results import explain as explain
    from topicbus_leader.topics.cleanup import describe_cleanup_entry as describe_cleanup_entry
    from topicbus_leader.topics.cleanup import describe_cleanup_result as describe_cleanup_result
    from topicbus_leader.views.activity import group_by_activity as group_by_activity
    from topicbus_leader.views.database import DatabaseFacts as DatabaseFacts
    from topicbus_leader.views.database import read_database_facts as read_database_facts
    from topicbus_leader.views.digest import digest_as_json as digest_as_json
    from topicbus_leader.views.digest import read_digest as read_digest
    from topicbus_leader.views.leadership import read_has_leader as read_has_leader
    from topicbus_leader.views.listings import MachineStatus as MachineStatus
    from topicbus_leader.views.listings import ProjectStatus as ProjectStatus
    from topicbus_leader.views.listings import default_agent as default_agent
    from topicbus_leader.views.listings import has_open_approval as has_open_approval
    from topicbus_leader.views.listings import has_slot as has_slot
    from topicbus_leader.views.listings import list_machines as list_machines
    from topicbus_leader.views.listings import list_projects as list_projects
    from topicbus_leader.views.listings import own_default_agents as own_default_agents
    from topicbus_leader.views.listings import read_events as read_events
    from topicbus_leader.views.listings import read_history as read_history
    from topicbus_leader.views.listings import read_own_workspace as read_own_workspace
    from topicbus_leader.views.listings import read_workspace as read_workspace
    from topicbus_leader.views.listings import require_unshared_worktree as require_unshared_worktree
    from topicbus_leader.views.schedules import ScheduleStatus as ScheduleStatus
    from topicbus_leader.views.schedules import list_schedules as list_schedules
    from topicbus_leader.views.status import ParkedStatus as ParkedStatus
    from topicbus_leader.views.status import Status as Status
    from topicbus_leader.views.status import WorkspaceStatus as WorkspaceStatus
    from topicbus_leader.views.status import list_parked as list_parked
    from topicbus_leader.views.status import read_status as read_status
    from topicbus_leader.views.status import read_status_or_why_not as read_status_or_why_not
    from topicbus_leader.views.terminal_notices import copy_notice_file as copy_notice_file
    from topicbus_leader.views.trace import Trace as Trace
    from topicbus_leader.views.trace import read_trace as read_trace
    from topicbus_leader.views.transcript import Exchange as Exchange
    from topicbus_leader.views.transcript import PastApproval as PastApproval
    from topicbus_leader.views.usage import read_usage as read_usage
    from topicbus_leader.views.usage_text import describe_usage as describe_usage
    from topicbus_leader.workspaces.resync import mark_as_backup as mark_as_backup

_NAMES_BY_MODULE = {
    "process.main": ("run_leader", "require_promotable"),
    "process.store_copy": ("copy_store", "export_store", "require_empty_database"),
    "views.database": ("DatabaseFacts", "read_database_facts"),
    "chat.group_upgrade": ("read_upgraded_settings",),
    "chat.slash_commands": ("parse_own_command", "unescape"),
    "chat.digest_view": ("describe_digest",),
    "views.digest": ("digest_as_json", "read_digest"),
    "model.search": ("Search",),
    "views.terminal_notices": ("copy_notice_file",),
    "model.address": ("is_basic_group",),
    "bus.tap": ("tap_shows",),
    "telegram.client": ("BotClient",),
    "telegram.results": ("CallFailure", "CallOk", "CallRefused", "ErrorKind", "advice", "explain"),
    "views.status": (
        "ParkedStatus",
        "Status",
        "WorkspaceStatus",
        "list_parked",
        "read_status",
        "read_status_or_why_not",
    ),
    "views.activity": ("group_by_activity",),
    "views.schedules": ("ScheduleStatus", "list_schedules"),
    "views.trace": ("Trace", "read_trace"),
    "model.notes": ("NoteKind",),
    "views.transcript": ("Exchange", "PastApproval"),
    "views.leadership": ("read_has_leader",),
    "views.listings": (
        "MachineStatus",
        "ProjectStatus",
        "default_agent",
        "has_open_approval",
        "has_slot",
        "list_machines",
        "read_own_workspace",
        "list_projects",
        "own_default_agents",
        "read_events",
        "read_history",
        "read_workspace",
        "require_unshared_worktree",
    ),
    "views.usage": ("read_usage",),
    "views.usage_text": ("describe_usage",),
    "workspaces.resync": ("mark_as_backup",),
    "topics.cleanup": ("describe_cleanup_entry", "describe_cleanup_result"),
    "store.schema": ("STORE_SCHEMA",),
    "store.event_log": ("LogEntry",),
    "model.state": ("WorkspaceRecord",),
}

if not TYPE_CHECKING:  # Hidden from mypy, which would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(importlib.import_module(f"topicbus_leader.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
