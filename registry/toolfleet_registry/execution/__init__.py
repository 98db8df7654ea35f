"""One attempt at a call: the gate, timeouts, threads, child processes and rendering."""
