"""SkyPilot's API server, asked through its client SDK."""
