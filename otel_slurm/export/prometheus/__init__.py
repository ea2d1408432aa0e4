"""Serves /metrics: the text format, the page that is kept ready, and the HTTP server."""
