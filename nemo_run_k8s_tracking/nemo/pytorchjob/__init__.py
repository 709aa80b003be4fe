"""Launching PyTorchJobs from NeMo Run. Once a job exists, all else is the tracker's."""

from importlib.util import find_spec

if not find_spec("nemo_run"):
    raise ImportError(
        "PyTorchJobExecutor needs NeMo Run; install nemo-run, or this package's extra [nemo]"
    )
