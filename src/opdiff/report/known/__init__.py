"""Known failures: rules that keep a run green until something changes."""
