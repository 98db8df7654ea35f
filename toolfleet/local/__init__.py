"""The private Redis of `Fleet.local`."""
