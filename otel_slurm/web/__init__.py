"""HTML: the templates of the status page and of the reports, which share one look."""
