"""`python -m nemo_run_k8s_tracking.cli`."""

from . import main

main()
