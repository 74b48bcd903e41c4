"""Models that compute with fewer bits than their originals: what that costs, where, and why."""
