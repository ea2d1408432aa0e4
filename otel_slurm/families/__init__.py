"""Every metric: its declaration, beside the function that gives its points. No I/O happens here."""
