"""The signals that a journal write can raise, for `Database.signal`. Each wakes one task of the follower."""

PROMPTS = "prompts"  # Which prompt runs next may have changed.
SETUP = "setup"  # The user has asked for the worktree's setup to run again.
REPORTS = "reports"  # There is a new report to send.
SESSION_REPLACEMENT = "session replacement"  # The user has asked for another session.
FILES = "files"  # A waiting prompt has files to fetch.
DESK = "desk"  # The leader, or `topicbus desk`, has news of a visit to the desk.
GIT_ACTIONS = "git actions"  # There is a new git action to carry out.
FACTS = "facts"  # The leader has asked how the workspace stands.
CONFIGURATION = "configuration"  # The workspace may have been archived.
