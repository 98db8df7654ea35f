"""What a tool is: its function, policy, credentials and conditions, and the registry that names it."""
