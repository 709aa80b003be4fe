apiVersion: v2
name: stand-in
description: GPU-less pods that look like a SkyPilot cluster, with its labels, job table and log files. For tests and the demo.
version: 0.1.0
