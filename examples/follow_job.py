"""Print a job's log until it ends, and exit with 0 only if it succeeded.

python follow_job.py TARGET
"""

import sys

from nemo_run_k8s_tracking import State, find_job

job = find_job(sys.argv[1])
for line in job.logs(follow=True):
    print(f"[{line.node or 'head'}] {line.text}")

end = job.wait()
print(f"{end.state}: {end.message}")
sys.exit(end.state is not State.SUCCEEDED)
