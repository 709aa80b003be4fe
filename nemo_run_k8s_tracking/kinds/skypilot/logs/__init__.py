"""A SkyPilot job's log: exactly from the nodes' own files, or else the server's combined one."""
