"""SkyPilot's API server, asked through its client SDK. It knows nothing of how jobs are tracked."""
