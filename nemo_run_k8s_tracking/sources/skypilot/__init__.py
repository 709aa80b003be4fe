"""SkyPilot jobs as their pods show them."""
