"""Container logs: which ones to read (`selection`, `session`), and reading one exactly (`container`, `cursor`)."""
