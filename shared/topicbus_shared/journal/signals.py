"""The signals that a journal write can raise, for `Database.signal`. Each wakes one task of the follower."""

PROMPTS = "prompts"  # Which prompt runs next may have changed.
REPORTS = "reports"  # There is a new report to send.
SESSION_REPLACEMENT = "session replacement"  # The user has asked for another session.
FILES = "files"  # A waiting prompt has files to fetch.
GIT_ACTIONS = "git actions"  # There is a new git action to carry out.
CONFIGURATION = "configuration"  # The workspace may have been archived.
