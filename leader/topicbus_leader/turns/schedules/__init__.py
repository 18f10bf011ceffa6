"""Schedules: adding and removing them, agents' proposals, and queueing each occurrence."""
