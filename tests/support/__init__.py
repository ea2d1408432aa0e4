"""Real servers on loopback, and helpers to read what the agent gives them."""
