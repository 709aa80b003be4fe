"""Kubeflow's PyTorchJobs (Training Operator 1) and TrainJobs (Trainer 2)."""
