"""What an agent or a script can do for its workspace, through MCP or `topicbus agent …`."""
