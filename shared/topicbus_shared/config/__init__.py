"""Where a home keeps its files, and the settings that are read from them."""
