"""How a sandboxed agent talks back. It can read no bus key, so its follower speaks for it."""
