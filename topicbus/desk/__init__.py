"""`topicbus desk`: runs the agent's own terminal program on a workspace's session."""
