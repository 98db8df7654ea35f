"""Keeps a worker's lease, and recovers the calls of those that are gone."""
