"""Cancel a job as soon as its loss is not a number.

python stop_on_nan.py TARGET
"""

import re
import sys

from nemo_run_k8s_tracking import find_job

job = find_job(sys.argv[1])
with job.logs(follow=True) as log:
    for line in log:
        if re.search(r"loss\W+nan\b", line.text, re.IGNORECASE):
            print(f"{job.cancel(wait=True).state} after: {line.text}")
            break
