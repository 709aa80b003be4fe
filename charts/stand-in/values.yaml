# The name that NeMo Run's `cluster_name` would give. It defaults to the release's name.
clusterName: ""
user: alice
userHash: 1a2b3c4d
nodes: 1

# Any image with python3 and bash.
image: python:3.11-slim

# They run one after another, on every node. $SKYPILOT_NODE_RANK tells the nodes apart.
jobs:
  - name: train
    setup: echo setting up
    run: for step in $(seq 30); do echo "step $step"; sleep 1; done

# If set, the pods run this shell command instead, and have no job table.
command: ""

labelKeys: [skypilot-cluster, skypilot-cluster-name]
annotations: {}

# Merged into each pod's container and spec. A large request makes the pods unschedulable.
container: {}
podSpec: {}
