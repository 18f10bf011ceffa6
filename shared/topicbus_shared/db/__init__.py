"""SQLite stores in general: opening and migrating one, and committing writes to it."""
