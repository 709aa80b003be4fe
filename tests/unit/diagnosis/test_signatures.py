"""Each row of the table, on a message in the form that its source gives it."""

import pytest

from nemo_run_k8s_tracking.diagnosis import advice, signatures
from tests.support.diagnosing import diagnose, failure_of, traceback_of
from tests.support.gpu_messages import IB, NCCL, WATCHDOG

GLOO = "RuntimeError: [/pytorch/third_party/gloo/gloo/transport/tcp/"
CUDA = "RuntimeError: CUDA error: "
OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. "
    "GPU 0 has a total capacity of 80.00 GiB of which 1.00 GiB is free. "
)
WARN = "gpu1:7:9 [1] transport/net.cc:245 NCCL WARN "
ACTOR = "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.\n"
POOL = "HTTPSConnectionPool(host='a', port=443): "
S3 = "botocore.exceptions.ClientError: An error occurred ({}) when calling the GetObject operation"
AZURE = "azure.core.exceptions.HttpResponseError: No.\nRequestId:1\nTime:2025\nErrorCode:{}"
TENSORSTORE = 'ValueError: {}: Error opening "zarr" driver: Error reading http://a/.zarray: {}'
STEP = "step 7/90 loss 2.5\n"
MESSAGES = {
    "ECC or NVLink error": [
        "torch.AcceleratorError: CUDA error: uncorrectable ECC error encountered",
        "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution",
    ],
    "Xid": ["NVRM: Xid (PCI:0000:3b:00): 79, pid=1234, GPU has fallen off the bus."],
    "GPU memory held by another": [
        OOM + "Process 7 has 70.00 GiB memory in use. Including non-PyTorch memory, this process "
        "has 9.00 GiB memory in use. Of the allocated memory 8.00 GiB is allocated by PyTorch",
        "RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 15.78 GiB total "
        "capacity; 0 bytes already allocated; 3.00 MiB free; 0 bytes reserved in total by PyTorch)",
    ],
    "CUDA out of memory": [
        OOM,
        OOM + "Process 7 has 79.00 GiB memory in use. Of the allocated memory 50.00 GiB is "
        "allocated by PyTorch, and 27.00 GiB is reserved by PyTorch but unallocated.",
        OOM.replace("2.00 GiB", "99.00 GiB") + "Of the allocated memory 1.00 GiB is allocated by "
        "PyTorch",
        NCCL + "Cuda failure 2 'out of memory'",
        "RuntimeError: CUDA Error: out of memory at /w/csrc/cumem_allocator.cpp:62",
        "ValueError: No available memory for the cache blocks. Try increasing",
    ],
    "NCCL warns of GPU memory": [WARN + "Cuda failure 'out of memory'"],
    "No GPU memory left": [
        CUDA + "out of memory",
        CUDA + "CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "RuntimeError: Triton Error [CUDA]: out of memory",
        "ValueError: Free memory on device (3.2/80.0 GiB) on startup is less than desired",
        "ResourceExhaustedError: Graph execution error:\nOOM when allocating tensor with shape[8] "
        "and type float on /device:GPU:0 by allocator GPU_0_bfc",
    ],
    "Driver too old": [
        "RuntimeError: The NVIDIA driver on your system is too old (found version 11040).",
        NCCL + "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'",
        CUDA + "the provided PTX was compiled with an unsupported toolchain.",
        "RuntimeError: cudaMalloc(&p, n) failed: CUDA driver version is insufficient for CUDA",
    ],
    "The container wants a newer driver": [
        "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0, please update"
    ],
    "Wrong build for the GPU": [
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "AssertionError: Torch not compiled with CUDA enabled",
        "PTXASError: PTXAS error\nValue 'sm_103a' is not defined for option 'gpu-name'",
    ],
    "Too few GPUs": [
        CUDA + "invalid device ordinal",
        NCCL + "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 3b000",
    ],
    "No peer access": [NCCL + "Cuda failure 217 'peer access is not supported between these two"],
    "No usable GPU": [
        "RuntimeError: No CUDA GPUs are available",
        "RuntimeError: Found no NVIDIA driver on your system. Please check that you have an",
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Did you run some cuda",
        "RuntimeError: CUDA unknown error - this may be due to an incorrectly set up environment",
        CUDA + "CUDA-capable device(s) is/are busy or unavailable",
        NCCL + "nvmlInit_v2() failed: Driver/library version mismatch",
        "ImportError: libcuda.so.1: cannot open shared object file: No such file or directory",
        "AssertionError: Megatron requires CUDA.",
    ],
    "A kernel's assertion": [CUDA + "device-side assert triggered"],
    "A call that CUDA refuses": [
        CUDA + "invalid configuration argument",
        CUDA + "CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasGemmEx`",
        "RuntimeError: /te/g.cu:9 in function g: cuBLAS Error: an unsupported value or parameter",
        "RuntimeError: /te/attn.cu:9 in function f: cuDNN Error: No execution plans built",
    ],
    "A kernel crashed": [
        CUDA + "an illegal memory access was encountered",
        CUDA + "unspecified launch failure",
        "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED",
    ],
    "Slurm's OOM kill": ["slurmstepd: error: Detected 1 oom_kill event in StepId=7.0."],
    "Slurm's preemption": [
        "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2025-03-01T10:00:00 DUE TO PREEMPTION ***"
    ],
    "Slurm lost a node": ["srun: error: Node failure on gpu-7"],
    "MPI lost a node": ["ORTE has lost communication with a remote daemon."],
    "Slurm's time limit": [
        "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2025-03-01T10:00:00 DUE TO TIME LIMIT ***"
    ],
    "Shared memory": [
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error. It is possible",
        "RuntimeError: unable to write to file </torch_7_1_0>: No space left on device (28)",
        "OSError: [Errno 28] No space left on device: '/dev/shm/a'",
        NCCL + "Error: failed to extend /dev/shm/nccl-Ab12Cd to 9637892 bytes",
    ],
    "A loader's bus error": [
        "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient"
    ],
    "NCCL warns of shared memory": [WARN + "Error: failed to extend /dev/shm/nccl-Ab to 96 bytes"],
    "A shared segment lost": [
        NCCL + "Error while attaching to shared memory segment /dev/shm/nccl-A"
    ],
    "Allocation failed": [
        "MemoryError",
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7.28 TiB for an array",
        "OSError: [Errno 12] Cannot allocate memory",
    ],
    "Over quota": ["OSError: [Errno 122] Disk quota exceeded: '/ckpt/1'"],
    "No space": [
        "OSError: [Errno 28] No space left on device",
        "safetensors_rust.SafetensorError: Error while serializing: IoError(Os { code: 28, kind:",
    ],
    "A mount lost": [
        "OSError: [Errno 116] Stale file handle: '/data/1'",
        "OSError: [Errno 107] Transport endpoint is not connected: '/data/1'",
    ],
    "I/O error": [
        "OSError: [Errno 5] Input/output error",
        "safetensors_rust.SafetensorError: I/O error: Input/output error (os error 5)",
    ],
    "torch.save cut short": [
        "RuntimeError: [enforce fail at inline_container.cc:672] . unexpected pos 704 vs 598"
    ],
    "Ray lost a node": [ACTOR + "The actor is dead because its node has died. Node Id: 41"],
    "A child killed": [
        "torch.multiprocessing.ProcessExitedException: process 1 terminated with signal SIGKILL",
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.",
    ],
    "A child crashed": [
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Segmentation fault.",
        "subprocess.CalledProcessError: Command '['python']' died with <Signals.SIGBUS: 7>.",
    ],
    "Port in use": [
        "torch.distributed.DistNetworkError: The server socket has failed to listen on any local "
        "network address. port: 29500, useIpv6: false, code: -98, name: EADDRINUSE"
    ],
    "No launcher": [
        "ValueError: Error initializing torch.distributed using env:// rendezvous: environment "
        "variable RANK expected, but not set"
    ],
    "No such interface": [
        NCCL + "Bootstrap : no socket interface found",
        GLOO + "device.cc:84] ifa != nullptr. Unable to find address for: ib0",
    ],
    "Link down": [
        NCCL + IB,
        NCCL + "NET/IB: Got completion from peer 10.0.0.2<1> with status=IBV_WC_RETRY_EXC_ERR(12)",
        NCCL + "NET/OFI Request 0x7f completed with error. RC: 103. Error: 4126",
    ],
    "NCCL warns of a link": [WARN + IB],
    "A transfer or a connection failed": [
        NCCL + "NET/IB : Got completion from peer 10.0.0.2<1> with error 4, opcode 0, len 0",
        NCCL + "socketStartConnect: Connect to 10.0.0.2<1> failed : No route to host",
    ],
    "NCCL warns of a transfer": [WARN + "NET/IB : Got completion with error 4, opcode 0, len 0"],
    "RDMA cannot be used": [
        NCCL + "Call to ibv_modify_qp failed with 22 Invalid argument",
        NCCL + "Call to ibv_reg_mr failed with error Cannot allocate memory",
        NCCL + "NET/OFI Couldn't open a fabric provider. RC: -22",
    ],
    "NCCL warns of RDMA": [WARN + "Call to ibv_reg_mr_iova2 failed with error Bad address"],
    "Collective timed out": [
        GLOO + "unbound_buffer.cc:78] Timed out waiting 20000ms for recv operation to complete",
        f"torch.distributed.DistBackendError: {WATCHDOG}",
        "RuntimeError: DeepEP error: timeout (dispatch CPU)",
    ],
    "NCCL's watchdog": [f"[E301 10:00:00.1 ProcessGroupNCCL.cpp:616] {WATCHDOG}"],
    "NCCL's watchdog stuck": [
        "[E301 10:00:00.1 ProcessGroupNCCL.cpp:1987] [PG ID 0 PG GUID 0 Rank 1] "
        "ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress"
    ],
    "SGLang's watchdog": [
        "[10:00:00 TP4] Watchdog timeout (self.watchdog_timeout=300)",
        "[10:00:00 TP4] Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=False)",
    ],
    "No heartbeat": ["[RankMonitorServer:9] Did not get initial heartbeat. Waited 60.00 seconds."],
    "A section overran": ["[RankMonitorServer:9] Section 'step' has been open for 61.00 seconds."],
    "Rendezvous failed": [
        "torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError",
        "torch.distributed.DistNetworkError: The client socket has timed out after 900000ms while",
    ],
    "Peer lost": [
        GLOO + "pair.cc:553] Connection closed by peer [10.0.0.2]:1956.",
        NCCL + "socketProgress: Connection closed by remote peer gpu2<4711>",
    ],
    "Name not resolved": [
        "ValueError: host not found: Name or service not known",
        "socket.gaierror: [Errno -2] Name or service not known",
        "urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>",
    ],
    "Certificate refused": [
        "requests.exceptions.SSLError: " + POOL + "(SSLError(1, '[SSL: CERTIFICATE_VERIFY_FAILED]"
    ],
    "No connection made": [
        "ConnectionRefusedError: [Errno 111] Connection refused",
        "botocore.exceptions.ConnectTimeoutError: Connect timeout on endpoint URL",
        "httpx.ConnectError: All connection attempts failed",
        "OSError: [Errno 101] Network is unreachable",
    ],
    "The job's own server failed": [
        "requests.exceptions.HTTPError: 500 Server Error: Oops for url: http://localhost:8000/run"
    ],
    "Server busy or failing": [
        "requests.exceptions.HTTPError: 503 Server Error: Service Unavailable for url: http://a",
        "urllib.error.HTTPError: HTTP Error 502: Bad Gateway",
        "httpx.HTTPStatusError: Client error '429 Too Many Requests' for url 'http://a'",
        "aiohttp.client_exceptions.ClientResponseError: 500, message='Internal Server Error'",
        "requests.exceptions.RetryError: " + POOL + "(ResponseError('too many 503 error responses'",
        "gcsfs.retry.HttpError: Backend Error, 503",
        "google.api_core.exceptions.ServiceUnavailable: 503 GET http://a",
        "OSError: [Errno 16] Please reduce your request rate.",
        S3.format("SlowDown"),
        AZURE.format("ServerBusy"),
        "google.resumable_media.common.InvalidResponse: ('Request failed with status code', 503, ",
        TENSORSTORE.format("ABORTED", "All 2 retry attempts failed: Bad Gateway [HTTP code 502]"),
    ],
    "Transfer cut short": [
        "requests.exceptions.ReadTimeout: " + POOL + "Read timed out. (read timeout=10)",
        "requests.exceptions.ConnectionError: ('Connection aborted.', RemoteDisconnected('Remote",
        "botocore.exceptions.ReadTimeoutError: Read timeout on endpoint URL",
        "http.client.IncompleteRead: IncompleteRead(5 bytes read, 95 more expected)",
        "fsspec.exceptions.FSTimeoutError",
        "s3transfer.exceptions.RetriesExceededError: Max Retries Exceeded",
    ],
    "Credentials expired": [
        S3.format("ExpiredToken"),
        "PermissionError: The provided token has expired.",
    ],
    "Access refused": [
        "huggingface_hub.errors.GatedRepoError: 401 Client Error. (Request ID: Root=0)",
        "wandb.errors.UsageError: api_key not configured (no-tty).",
        S3.format("AccessDenied"),
        AZURE.format("AuthorizationPermissionMismatch"),
        TENSORSTORE.format("PERMISSION_DENIED", "Forbidden [HTTP code 403]"),
    ],
    "Not on the server": [
        "urllib.error.HTTPError: HTTP Error 404: Not Found",
        S3.format("NoSuchKey"),
        AZURE.format("BlobNotFound"),
    ],
    "Offline and not cached": [
        "huggingface_hub.errors.OfflineModeIsEnabled: Cannot reach http://a"
    ],
    "Connection failed": [
        "ConnectionResetError: [Errno 104] Connection reset by peer",
        "wandb.errors.errors.CommError: Run initialization has timed out after 90.0 sec.",
        "OSError: We couldn't connect to 'http://a' to load the files",
        TENSORSTORE.format("ABORTED", "All 2 retry attempts failed: CURL error Empty reply"),
        "ValueError: Couldn't find cache for org/data for config 'en'",
        "FileNotFoundError: Couldn't find 'org/data' on the Hugging Face Hub either: "
        "LocalEntryNotFoundError: An error happened",
    ],
    "A NaN found": [
        "RuntimeError: Rank 1, node gpu1, device 1, iteration 9: Unexpected result nan "
        "(message='found NaN in local forward loss calculation')",
        "AssertionError: Rank 1: found NaN in local grad norm in backward pass",
        "RuntimeError: Function 'SqrtBackward0' returned nan values in its 0th output.",
        "Exception: Current loss scale already at minimum - cannot decrease scale anymore.",
        "FloatingPointError: overflow",
        "ValueError: cannot convert float NaN to integer",
        "ValueError: non-finite loss at step 13",
    ],
    "A kernel found a NaN": [
        "k.cu:9: f: block: [0,0,0], thread: [0,0,0] Assertion `!isnan(sum)` failed."
    ],
    "Import failed": ["ImportError: flash_attn_2_cuda.so: undefined symbol: _ZN3c10"],
    "python -m failed": ["/usr/bin/python3: No module named train"],
    "A library not loaded": [
        "python: error while loading shared libraries: libz.so.1: cannot open"
    ],
    "Permission denied": [
        "PermissionError: [Errno 13] Permission denied: '/ckpt'",
        "OSError: [Errno 30] Read-only file system: '/ckpt'",
    ],
    "File not found": [
        "FileNotFoundError: [Errno 2] No such file or directory: 'CUDA out of memory'",
        "AssertionError: /data/a.idx does not exist",
        "RuntimeError: Parent directory /ckpt does not exist.",
    ],
    "Script not found": ["python3: can't open file '/w/t.py': [Errno 2] No such file or directory"],
    "Command not found": [
        "bash: line 3: torchrun: command not found",
        "/bin/sh: 1: torchrun: not found",
        "run.sh: line 4: /venv/bin/activate: No such file or directory",
    ],
    "Command not allowed": ["/bin/bash: line 1: ./run.sh: Permission denied"],
    "Bad arguments": ["train.py: error: unrecognized arguments: --lr"],
    "Too many open files": ["OSError: [Errno 24] Too many open files"],
    "A damaged checkpoint": [
        "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central",
        "safetensors_rust.SafetensorError: Error while deserializing header: HeaderTooLarge",
    ],
    "A checkpoint that does not fit": [
        "RuntimeError: Error(s) in loading state_dict for Llama:",
        "RuntimeError: Missing key in checkpoint state_dict: layers.0.weight.",
    ],
    "A wrong setting": ["omegaconf.errors.ConfigAttributeError: Key 'lr' is not in struct"],
    "A misuse of a library": [
        "RuntimeError: Trying to backward through the graph a second time",
        "_pickle.PicklingError: Can't pickle <function <lambda>>",
    ],
    "A programming error": ["KeyError: 'labels'"],
    "Killed, says the shell": ["run.sh: line 3:  4711 Killed                  python train.py"],
    "Crashed, says the shell": ["run.sh: line 3:  4711 Segmentation fault      python train.py"],
    "Crashed, says Python": ["Fatal Python error: Segmentation fault"],
    "Crashed, says UCX": [
        "[gpu1:7 :0:7] Caught signal 11 (Segmentation fault: address not mapped to object)",
    ],
    "MPI gave up": ["*** An error occurred in MPI_Init_thread"],
    "Native code gave up": [
        "[2026-03-04 10:00:32,200 C 90 90] core_worker.cc:513:  Check failed: status.ok()",
    ],
    "A worker died": [ACTOR + "The actor is dead because its worker process has died."],
    "Ray's environment": ["ray.exceptions.RuntimeEnvSetupError: Failed to set up runtime env"],
    "A loader lost": ["RuntimeError: Pin memory thread exited unexpectedly"],
    "Other CUDA or NCCL error": [CUDA + "invalid argument", NCCL + "Unknown NCCL Error"],
    "Other error of the system": [
        "BrokenPipeError: [Errno 32] Broken pipe",
        "OSError: [Errno 22] Invalid argument",
        "RuntimeError: can't start new thread",
    ],
    "Stopped by a signal": ["KeyboardInterrupt"],
    "A child failed": [
        "subprocess.CalledProcessError: Command '['make']' returned non-zero exit status 2."
    ],
}


@pytest.mark.parametrize("row", signatures.SIGNATURES, ids=lambda row: row.name)
def test_a_row_is_the_one_that_knows_its_messages(row):
    assert row.category in advice.ADVICE
    for message in MESSAGES[row.name]:
        is_an_exception = row.form is signatures.Form.EXCEPTION
        log = STEP + (traceback_of(message) if is_an_exception else f"{message}\n")
        assert failure_of(log).cause.signature is row, message
        cause = diagnose({"node0": log})
        assert (cause.category, cause.retry) == (row.category, row.retry), message


@pytest.mark.parametrize(
    "message",
    [
        "KeyError: 'CUDA out of memory'",
        "ValueError: could not convert string to float: 'nan'",
        "ValueError: no such loss: 'nan'",
        "ValueError: the loss of info is too high",
        "AssertionError: expected '[Errno 28] No space left on device'",
        "RuntimeError: Connection closed by peer",
        "RuntimeError: the phrase 'Watchdog caught collective operation timeout' is not a label",
        "TypeError: bash: x: command not found",
        "KeyError: '503 Server Error'",
        "tarfile.ReadError: unexpected end of data",
        "RuntimeError: expected 503 rows, and the status of 404 is open",
    ],
)
def test_an_error_that_only_sounds_like_another_is_the_scripts(message):
    assert diagnose({"node0": traceback_of(message)}).category == "script_error"


@pytest.mark.parametrize(
    ("message", "retry"),
    [
        ("TypeError: f() takes 1 positional argument", False),
        ("AssertionError: global batch size is not divisible by 8", False),
        ("RuntimeError: the reward server gave no answer", None),
        ("data.BadBatch: 7", None),
        ("openai.RateLimitError: Error code: 429 - {'code': 'insufficient_quota'}", None),
        ("json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0)", None),
        ("AssertionError: timed out waiting for the index", None),
        ("ValueError: wanted 4096 bytes of shard 3, and read 170", None),
        ("AssertionError: status code is not 200", None),
        ("ValueError: checksum mismatch in shard 3", None),
    ],
)
def test_an_unknown_exception_would_recur_only_if_it_is_a_programming_error(message, retry):
    cause = diagnose({"node0": traceback_of(message)})
    assert cause.retry is retry
    assert cause.advice.startswith("Fix") is (retry is False)


@pytest.mark.parametrize(
    ("first", "wrapper", "category", "retry"),
    [
        (S3.format("503"), "OSError: [Errno 16] Service Unavailable", "network", True),
        (S3.format("ExpiredToken"), "PermissionError: Forbidden", "permission", None),
        ("httpx.ReadTimeout: timed out", "FileNotFoundError: http://a", "network", True),
        ("socket.gaierror: [Errno -2]", "ValueError: no such model", "network", None),
        ("httpx.ConnectTimeout", "fsspec.exceptions.FSTimeoutError", "network", None),
        ("OSError: [Errno 116] Stale file handle", "ImportError: a", "infrastructure", True),
    ],
)
def test_a_wrapper_does_not_hide_what_a_relaunch_would_meet(first, wrapper, category, retry):
    joint = "\nThe above exception was the direct cause of the following exception:\n\n"
    cause = diagnose({"node0": traceback_of(first) + joint + traceback_of(wrapper)})
    assert (cause.category, cause.retry) == (category, retry)


def test_a_long_message_that_ends_a_file_shows_a_failure_unless_the_script_goes_on():
    log = (
        'Traceback (most recent call last):\n  File "/workspace/train.py", line 7, in main\n'
        f"{ACTOR}The actor is dead because its worker process has died.\n"
    )
    assert diagnose({"node0": log}).category == "killed"
    assert diagnose({"node0": log + "Starting another worker\n"}).category is None


def test_a_clients_word_for_its_sockets_error_decides():
    joint = "\nDuring handling of the above exception, another exception occurred:\n\n"
    clients = "requests.exceptions.ReadTimeout: " + POOL + "Read timed out."
    log = traceback_of("TimeoutError: timed out") + joint + traceback_of(clients)
    cause = diagnose({"node0": log})
    assert (cause.error, cause.retry) == (clients, True)


def test_a_kernels_assertion_of_a_nan_is_not_the_scripts_and_keeps_its_rank():
    kernel = "k.cu:9: f: block: [0,0,0], thread: [0,0,0] Assertion `{}` failed.\n"
    raised = traceback_of(CUDA + "device-side assert triggered", 3)
    for words, expected in {
        "probability tensor contains either `inf`, `nan` or element < 0": ("nan", 3, None),
        "srcIndex < srcSelectDimSize": ("script_error", 3, False),
    }.items():
        cause = diagnose({"node0": STEP, "node1": kernel.format(words) + raised})
        assert (cause.category, cause.rank, cause.retry) == expected


@pytest.mark.parametrize(("before", "retry"), [(STEP, True), ("", None)])
def test_a_link_that_went_down_is_worth_a_relaunch_only_if_it_had_worked(before, retry):
    log = before + traceback_of(NCCL + IB) + "frame #1: c10d::run()\n" * 200
    cause = diagnose({"node0": log})
    assert (cause.category, cause.retry) == ("network", retry)


@pytest.mark.parametrize(
    ("message", "retry"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: 'a.pt'", None),
        ("AssertionError", None),
        ("ValueError: not enough values to unpack", None),
        ("ValueError: Checkpoint path /ckpt/7 does not exist", None),
        (S3.format("AccessDenied"), None),
        ("SafetensorError: Error while deserializing header: MetadataIncompleteBuffer", None),
        ("OSError: [Errno 24] Too many open files", None),
        ("ValueError: No available memory for the cache blocks.", False),
        ("TypeError: f() takes 1 positional argument", False),
    ],
)
def test_what_a_library_finds_amiss_after_a_step_may_not_recur(message, retry):
    of_the_script = traceback_of(message)
    of_a_library = of_the_script.replace("/workspace/", "/venv/site-packages/")
    assert diagnose({"node0": STEP + of_a_library}).retry is retry
    assert diagnose({"node0": of_a_library}).retry is False
    assert diagnose({"node0": STEP + of_the_script}).retry is False


@pytest.mark.parametrize(("code", "retry"), [("INVALID_ARGUMENT", False), ("UNAVAILABLE", None)])
def test_a_value_error_that_carries_a_status_need_not_be_the_scripts_fault(code, retry):
    assert diagnose({"node0": traceback_of(TENSORSTORE.format(code, "it failed"))}).retry is retry
