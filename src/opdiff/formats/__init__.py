"""One package for each framework, with its ModelFormat, and what they share."""
