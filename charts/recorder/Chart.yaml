apiVersion: v2
name: nemo-k8s-recorder
description: Keeps the outcome and log of every SkyPilot and Kubeflow job in one namespace
version: 0.1.0
appVersion: 0.1.0
