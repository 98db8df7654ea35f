"""Batches in Redis: the ledger, the chord, the approval queue and the clients."""
