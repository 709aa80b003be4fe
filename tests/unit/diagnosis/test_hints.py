"""Ends that tell little by themselves: what their words and the lines above them add."""

import pytest

from nemo_run_k8s_tracking import JobStatus, State
from nemo_run_k8s_tracking.diagnosis import outcome
from nemo_run_k8s_tracking.diagnosis.signatures import words
from tests.support.diagnosing import diagnose, nodes_of, prefixed, traceback_of
from tests.support.gpu_messages import NCCL

STEP = "step 7/90 loss 2.5\n"
WARN = "gpu1:7:9 [1] init.cc:245 NCCL WARN "
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
ACTOR_DIED = traceback_of("ray.exceptions.ActorDiedError: The actor died unexpectedly")
MESSAGES = {
    "Host memory, in words": ["ValueError: Not enough host memory for the cache"],
    "GPU memory, in words": [
        "ValueError: the weights leave no GPU memory for the KV cache",
        "RuntimeError: Prefill out of memory. Lower the batch size.",
    ],
    "A NaN, in words": ["AssertionError: NaN in advantages"],
    "The GPUs, in words": [
        "ValueError: No available GPU device found",
        "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED",
        NCCL + "Cuda failure 401 'the operation cannot be performed in the present state'",
    ],
    "A GPU library's own error": ["RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR"],
    "The store, in words": ['RuntimeError: a == b INTERNAL ASSERT FAILED at "/c10d/TCPStore.cpp"'],
    "The fabric, in words": [NCCL + "Message truncated : received 1024 bytes instead of 512"],
    "Ray's cluster, in words": [
        "Exception: The current node timed out during startup.",
        "ValueError: Can't find a file for 60 seconds. A ray instance hasn't started.",
        "ValueError: Ray component worker_ports is trying to use a port number 10002",
    ],
    "A volume, in words": ["OSError: [Errno 37] No locks available"],
    "A process gone, in words": [
        "AssertionError: Router process died on startup",
        "RuntimeError: DataLoader worker (pid(s) 7, 8) exited unexpectedly",
    ],
    "A server, in words": [
        "RuntimeError: Failed to download shard 7",
        "OSError: (('curl -s http://a/7.tar',), {'shell': True}): exit 56 (read)",
    ],
    "A wait, in words": ["ray.exceptions.GetTimeoutError: Get timed out"],
    "A file, in words": ["ValueError: No valid checkpoint found in /out"],
    "Not permitted": ["RuntimeError: pidfd_getfd: Operation not permitted"],
    "A clash of files": ["FileExistsError: [Errno 17] File exists: '/out/7'"],
    "A misuse, in words": [
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)",
        "RuntimeError: Expected all tensors to be on the same device, but found at least two",
        "RuntimeError: 'weight' must be 2-D",
        "RuntimeError: this optimizer does not support sparse updates",
    ],
}


def raised_by_a_library(message):
    return traceback_of(message).replace("/workspace/", "/venv/site-packages/")


def caught(message):
    return traceback_of(message).replace("<module>", "main")


def exit_of_rank_1(code):
    return (
        f"E0301 10:00:00.1 8 api.py:874] failed (exitcode: {code}) local_rank: 1 (pid: 9)\n"
        f"  rank      : 1 (local_rank: 1)\n  exitcode  : {code} (pid: 9)\n"
    )


@pytest.mark.parametrize("row", words.ROWS, ids=lambda row: row.name)
def test_an_error_that_the_table_lacks_is_described_by_its_words(row):
    for message in MESSAGES[row.name]:
        cause = diagnose({"node0": raised_by_a_library(message)})
        assert (cause.category, cause.retry) == (row.category, row.retry), message
        assert row.what in cause.summary, message


@pytest.mark.parametrize(
    "message",
    [
        "ValueError: --graphs is set, but no GPU was named",
        "ValueError: the share must not be NaN",
        "TypeError: expected a timeout after the address",
        "KeyError: 'worker died'",
    ],
)
def test_words_about_a_setting_stay_a_programming_error(message):
    cause = diagnose({"node0": raised_by_a_library(message)})
    assert (cause.category, cause.retry) == ("script_error", False)


def test_words_do_not_move_the_blame():
    waited = prefixed(
        raised_by_a_library("TimeoutError: timed out waiting for rank 2"), "[rank0]: "
    )
    cause = diagnose({"node0": waited, "node1": traceback_of("KeyError: 'labels'", 2)})
    assert cause.category == "script_error"


@pytest.mark.parametrize(
    ("line", "end", "category", "retry"),
    [
        ("ERROR Training failed: CUDA out of memory. Tried to", 1, "gpu_out_of_memory", None),
        ("Loss is nan, stopping", 1, "nan", None),
        ("10:00:00 ERROR KeyError: 'labels'", 1, "script_error", None),
        ("/nvshmem/init.cu:9: non-zero status: 7 setup connections failed", 255, "network", None),
        ("Cannot load libcudnn.so. Error: undefined symbol: a", -6, "import_error", None),
        ("[F301] Terminating the process, due to collective timeout", -6, "hang", None),
        ("Memory cgroup out of memory: Killed process 9", -9, "host_out_of_memory", False),
        (
            WARN + "Duplicate GPU detected : rank 0 and rank 1",
            "RuntimeError: NCCL error: invalid usage",
            "gpu_setup",
            False,
        ),
        (
            "k.cu:9: f: block: [0,0,0], thread: [0,0,0] Assertion `index < size` failed.",
            "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED",
            "script_error",
            False,
        ),
    ],
)
def test_a_line_since_the_last_step_explains_a_bare_end(line, end, category, retry):
    ending = exit_of_rank_1(end) if isinstance(end, int) else traceback_of(end, 1)
    cause = diagnose({"node0": f"{STEP}{line}\n{ending}"})
    assert (cause.category, cause.rank, cause.retry, cause.error) == (category, 1, retry, line)
    assert diagnose({"node0": f"{line}\n{STEP}{ending}"}).error != line


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("df: /root/.triton/autotune: No such file or directory", 1),
        ("WARNING: failed to connect to the hub", 1),
        ("ERROR: upload failed, retrying", 1),
        ("ERROR: this attention backend is not supported on this GPU", 1),
        ("[E 9] (raylet) monitor.cc:1: /tmp is over 95% full. Object creation will fail", 1),
        ("[rank0]: ERROR: failed to connect to the hub", 1),
        ("ERROR: failed to connect to the hub", -9),
        ("ERROR: failed to connect to the hub", -11),
    ],
)
def test_a_line_that_cannot_have_ended_the_process_explains_nothing(line, code):
    assert diagnose({"node0": f"{line}\n{exit_of_rank_1(code)}"}).error != line


def test_a_kernel_that_gave_up_on_a_peer_is_not_blamed():
    log = "DeepEP timeout check failed: rank = 1\n"
    log += traceback_of("RuntimeError: CUDA error: unspecified launch failure", 1)
    cause = diagnose({"node0": STEP, "node1": log})
    assert (cause.category, cause.node, cause.rank) == ("hang", None, None)


@pytest.mark.parametrize(
    ("above", "category"),
    [
        ("(raylet) 2 Workers (tasks / actors) killed due to memory pressure", "host_out_of_memory"),
        ("(raylet) 0 Workers (tasks / actors) killed due to memory pressure", "killed"),
        ("(raylet) A worker died or was killed. It exits with a connection error code 2", "killed"),
        ("(raylet) The node a has been marked dead because of its heartbeats", "infrastructure"),
        (prefixed(caught(OOM), "(Engine pid=7) "), "gpu_out_of_memory"),
        (prefixed(caught("KeyError: 'reward'"), "(Engine pid=7) "), "killed"),
    ],
)
def test_why_a_ray_worker_died(above, category):
    assert diagnose({"node0": f"{above}\n{ACTOR_DIED}"}).category == category


@pytest.mark.parametrize(
    ("after", "category"),
    [
        ("wandb:\nwandb: Find logs at: wandb/logs\n", "gpu_out_of_memory"),
        ("[W301] WARNING: destroy_process_group() was not called\n", "gpu_out_of_memory"),
        ("Going on with half the batch\n", None),
    ],
)
def test_what_a_process_prints_as_it_exits_does_not_show_that_it_went_on(after, category):
    assert diagnose({"node0": STEP + caught(OOM) + after}).category == category


def test_a_logged_error_counts_if_it_ends_the_file_or_the_job_is_known_to_have_failed():
    log = "nvidia-container-cli: initialization error: nvml error: driver not loaded\n"
    assert diagnose({"node0": log}).category == "gpu_setup"
    log += "Done\n"
    assert diagnose({"node0": log}).category is None
    failed = JobStatus(state=State.FAILED, exit_code=1)
    assert outcome.of_failure(failed, nodes_of({"node0": log})).category == "gpu_setup"


def test_a_programming_error_after_a_failed_request_may_not_recur():
    fatal = traceback_of("TypeError: 'NoneType' object is not subscriptable")
    request = caught("ConnectionRefusedError: [Errno 111] Connection refused")
    assert diagnose({"node0": fatal}).retry is False
    assert diagnose({"node0": request + fatal}).retry is None


def test_a_pipe_to_a_loader_breaks_because_the_loader_was_killed():
    log = caught("ConnectionResetError: [Errno 104] Connection reset by peer")
    log += "\nDuring handling of the above exception, another exception occurred:\n\n"
    log += traceback_of("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.")
    assert diagnose({"node0": log}).category == "killed"


@pytest.mark.parametrize(
    ("message", "statement", "retry"),
    [
        ("FileNotFoundError: [Errno 2] No such file: '/root/.triton/cache/a/k.json'", "f()", None),
        ("FileNotFoundError: [Errno 2] No such file: '/c/tmp-5' -> '/c/5'", "f()", None),
        ("FileNotFoundError: [Errno 2] No such file: '/c/7-document_index.npy'", "f()", None),
        ("ImportError: /c/torch_extensions/adam.so: cannot open shared object file", "f()", None),
        ("AttributeError: module 'transformers_modules.a' has no attribute 'B'", "f()", None),
        ("FileNotFoundError: [Errno 2] No such file: 'done'", "os.remove(path)", None),
        ("FileNotFoundError: [Errno 2] No such file: 'done'", "open(path)", False),
    ],
)
def test_a_file_that_ranks_race_for_may_be_there_next_time(message, statement, retry):
    assert diagnose({"node0": traceback_of(message).replace("main()", statement)}).retry is retry


def test_a_bar_that_is_drawn_again_at_the_end_does_not_hide_a_line():
    line = "(Engine pid=7) CUDA Error: out of memory at /csrc/cumem_allocator.cpp:62\n"
    bar = "Epoch 1:  10%|#   | {}/90 [00:09<01:21,  1.00it/s, loss=2.5]\n".format
    assert diagnose({"node0": line + bar(9) + ACTOR_DIED}).category == "gpu_out_of_memory"
    assert diagnose({"node0": line + bar(8) + bar(9) + ACTOR_DIED}).category == "killed"


def test_an_error_that_says_that_it_quotes_another_is_known_by_that():
    log = traceback_of("RuntimeError: Worker failed with error 'CUDA error: misaligned address'")
    assert diagnose({"node0": log}).category == "crashed"


@pytest.mark.parametrize(("before", "category"), [("", "network"), (STEP, "unknown")])
def test_ranks_that_never_connected_have_not_lost_a_peer(before, category):
    refused = traceback_of(NCCL + "Connect to 10.0.0.2<1> failed : Connection refused", 1)
    assert diagnose({"node0": before + refused}).category == category


@pytest.mark.parametrize(
    ("message", "folder", "category"),
    [
        ("TimeoutError", "/venv/site-packages/aiohttp/", "network"),
        ("BrokenPipeError: [Errno 32] Broken pipe", "/venv/site-packages/wandb/", "network"),
        ("TimeoutError: no answer", "/venv/site-packages/vllm/", "hang"),
        ("TimeoutError: no answer", "/workspace/", "script_error"),
    ],
)
def test_where_it_was_raised_says_what_was_waited_for(message, folder, category):
    log = traceback_of(message).replace("/workspace/", folder)
    assert diagnose({"node0": log}).category == category
