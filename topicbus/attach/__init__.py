"""`topicbus attach`: a workspace's conversation in a terminal, a line at a time."""
