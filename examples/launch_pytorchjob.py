"""Run a script on two nodes as a PyTorchJob: `python launch_pytorchjob.py IMAGE`."""

import sys

import nemo_run as run

from nemo_run_k8s_tracking import PyTorchJobExecutor

executor = PyTorchJobExecutor(image=sys.argv[1], num_nodes=2)
script = run.Script(inline='echo "node $RANK of $PET_NNODES"; sleep 2')
run.run(script, executor=executor, name="hello")
