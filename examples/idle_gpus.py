"""List the clusters of the current namespace that hold GPUs with no job left to run."""

from nemo_run_k8s_tracking import list_jobs

idle = {job.pods: job for job in list_jobs() if job.idle_gpus}  # A cluster's jobs share its pods.
for job in idle.values():
    print(f"{job.cluster} ({job.user}): {job.idle_gpus}")
print(f"{sum(job.idle_gpus for job in idle.values())} idle GPUs")
