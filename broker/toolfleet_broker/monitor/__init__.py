"""How the fleet and its batches stand: status, statistics and health."""
