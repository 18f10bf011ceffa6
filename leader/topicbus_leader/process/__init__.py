"""The leader as a process: election, start and stop, and the wiring of its parts."""
