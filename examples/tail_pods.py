"""Follow every pod with some labels, and fail if any line may have been lost.

python tail_pods.py SELECTOR
"""

import sys

from nemo_run_k8s_tracking import pod_logs

log = pod_logs(selector=sys.argv[1], follow=True, tail=-1, max_log_requests=64)
for line in log:
    print(f"{line.pod}: {line.text}")
sys.exit(bool(log.gaps))
