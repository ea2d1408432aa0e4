"""What joins the parts: the poller, one cluster's monitor, the agent's loop and the library API."""
