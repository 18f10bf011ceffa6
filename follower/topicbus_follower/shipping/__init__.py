"""/ship: a commit, a push and a pull request, each shown first and done at most once. See `shipper.py`."""
