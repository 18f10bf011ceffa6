"""Read-only pictures of the store, for the command line, the dashboard and metrics."""
