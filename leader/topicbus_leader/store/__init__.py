"""The leader's store. All of the leader's SQL is here, with one module for each group of tables."""
