"""A SkyPilot job's log: exactly from each node's own files, or from the combined log as the server gives it."""
