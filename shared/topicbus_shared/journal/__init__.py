"""A workspace's journal: the store that holds its queue. All of the journal's SQL is in this package.

The follower writes the journal. So does the leader, briefly, when it recovers a dead follower's work.
"""
