"""Processes: their identity, their logs, and ending a frozen leader or an agent's process tree."""
