"""Lending the agent's session to its terminal program. `files.py` has the rules."""
