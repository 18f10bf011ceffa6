"""The git work of a race. The follower of the workspace that it began in does all of it."""
