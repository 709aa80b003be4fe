"""All that talks to Kubernetes. It knows nothing of SkyPilot."""
