"""`topicbus up`: keeps a leader and this machine's followers running, and replaces them on a restart."""
