"""SkyPilot's managed jobs. The server runs their controller, so it is the authority; the pods are one attempt."""
