"""A race: its start, its steps, how its entrants stand, and its card. `workspaces/` ends it."""
