apiVersion: v2
name: nemo-k8s-access
description: The least that an account needs to track jobs with nemo-run-k8s-tracking.
version: 0.1.0
