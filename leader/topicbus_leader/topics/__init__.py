"""Decisions about topics: the fence ledger, cleanup, slots and the reconciler's plan. No API call."""
