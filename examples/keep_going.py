"""Have a run relaunched when that can help: `python keep_going.py [IMAGE]`, in a git checkout.

It needs a SkyPilot API server with a Kubernetes cluster. The script is killed once, as by a fault,
and its second attempt resumes where the first had got to.
"""

import sys

import nemo_run as run

SCRIPT = """
step=$(cat ~/checkpoint 2>/dev/null || echo 0)
echo "attempt $NEMO_K8S_ATTEMPT resumes after step $step"
while [ "$step" -lt 6 ]; do
  step=$((step + 1))
  echo "step $step/6 loss 0.$((9 - step))"
  echo "$step" >~/checkpoint  # A real one belongs on a volume: a relaunch may get new pods.
  if [ "$NEMO_K8S_ATTEMPT" = 1 ] && [ "$step" = 3 ]; then kill -KILL $$; fi
done
"""

image = f"docker:{sys.argv[1]}" if len(sys.argv) > 1 else None
executor = run.SkypilotExecutor(
    cloud="kubernetes", cpus=0.5, memory=2, container_image=image, autodown=True, retries=3
)
run.run(run.Script(inline=SCRIPT), executor=executor, name="keep-going")
