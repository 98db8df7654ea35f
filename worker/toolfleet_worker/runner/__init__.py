"""The event loop that claims, runs and reports calls."""
