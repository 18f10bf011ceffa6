"""Projects, workspaces and turns: commands become events, and events become state. No I/O."""
