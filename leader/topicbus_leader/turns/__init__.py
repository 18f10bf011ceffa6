"""A prompt's life on the leader: queueing it, changing the queue, and applying the follower's reports."""
