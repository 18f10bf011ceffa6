"""Stores in general, on SQLite or PostgreSQL: opening and migrating one, and committing writes to it."""
