"""What an error is about, by its words, where no row of the table knows it.

Libraries raise thousands of messages, under types that tell little. These rows never decide which
error is the cause: they only describe the one that was chosen. Of those that fit, the first wins.
"""

from __future__ import annotations

from .gpu import CUDA
from .row import NCCL, RAISED, UNQUOTED, Signature, errno
from .script import FIX_IT

_CHECK = r"(?:Value|Assertion)Error: "
# A word is not part of a path, a flag or a name, and a message about a setting has other words.
_ABOUT = (
    rf"(?:{RAISED}|{_CHECK})(?![^\n]*\b(?:must (?:not )?be|should be|is set|not support))"
    rf"{UNQUOTED}(?<![\w/.-])"
)
_GPU = r"(?:gpus?|cuda devices?|accelerators?)\b"
_TOO_LITTLE = r"(?:out of|not enough|insufficient|no) (?:free |available )?"
_OF_TENSORS = (
    r"(?:tensors?|shapes?|sizes?|dims?|dimensions?|\d-?d|d?types?|strides?|grad|gradients?"
    r"|param(?:eter)?s|ind(?:ex|ices)|storage|contiguous|in-?place|autograd)"
)
_A_DEMAND = (
    r"(?:must|expect(?:s|ed)|should|requires?|only|cannot|can't|mismatch\w*|invalid|ambiguous"
    r"|not (?:match|equal|resizable)|out of (?:bounds|range)|inconsistent)"
)


def _about(words: str) -> str:
    return rf"{_ABOUT}(?i:{words})"


OF_A_SERVER = Signature(
    "A server, in words",
    "network",
    r"(?:\w{0,20}Rpc|ZMQ|ServiceRe(?:quest|sponse)|ServiceStart\w{0,10})Error\b|"
    + _about(
        r"(?:failed|unable|could not|cannot|can't) (?:to )?(?:connect|download|upload|reach)\b"
        r"|(?:download|upload|connection) (?:\w+ )?(?:failed|error|refused|reset|timed out)"
        r"|(?:api|http) request [^\n]*failed|(?:read|request) timed out|aws error"
    )
    + r"|OSError: \(+['\"\[]+(?:curl|aws|gsutil|s5cmd) ",  # WebDataset's pipes
    "could not talk to a server",
)
# PyTorch and its extensions have no types for these.
MISUSE = Signature(
    "A misuse, in words",
    "script_error",
    r"(?:Runtime|Checkpoint)Error: (?![^\n]*(?:INTERNAL ASSERT|(?i:cuda|nccl) error|bytes))"
    rf"(?i:(?=[^\n]*(?:\b|_){_OF_TENSORS}\b)[^\n]*\b{_A_DEMAND}\b"
    r"|[^\n]*\b(?:not (?:yet |currently )?(?:supported|implemented|compatible|allowed)"
    r"|unsupported|incompatible|(?:does not|doesn't|only) support))",
    "failed",
    retry=False,
    advice=FIX_IT,
)
ROWS = (
    Signature(
        "Host memory, in words",
        "host_out_of_memory",
        _about(rf"{_TOO_LITTLE}(?:host|cpu|system|pinned) memory|memory allocation of \d+ bytes")
        + rf"|{NCCL}Failed to (?:m|c|re)alloc",
        "ran out of memory",
    ),
    Signature(
        "GPU memory, in words",
        "gpu_out_of_memory",
        _about(rf"{_TOO_LITTLE}(?:gpu|cuda|device) memory|error in memory profiling")
        + rf"|(?=[^\n]*(?i:cuda|gpu|hbm|kv.cache|batch|mem.fraction|resource_exhausted))"
        rf"{_about(f'{_TOO_LITTLE}memory')}|OutOfMemoryError\b",
        "found too little free memory on its GPU",
    ),
    Signature(
        "A NaN, in words",
        "nan",
        _about(r"(?:nans?|non-?finite)\b(?!')"),
        "computed a NaN or an infinity",
    ),
    Signature(
        "The GPUs, in words",
        "gpu_setup",
        _about(
            rf"(?:no|not enough|insufficient) (?:\w+ )?{_GPU}"
            rf"|(?:number of|exceeds) available {_GPU}"
            r"|dnn library initialization failed"
            r"|cuda (?:setup|call) failed|nvml|invalid device id|\w+ was unable to find an engine"
        )
        + rf"|{CUDA}(?:initialization error|_NOT_INITIALIZED|operation not (?:supported|permitted))"
        rf"|{NCCL}(?:Cuda failure|NVLS|MNNVL|P2P is disabled|/sys/class/pci|busId)",
        "cannot use its GPUs as they are set up",
        advice="Check the GPUs that the job sees, their driver, and that they have memory free.",
    ),
    Signature(
        "A GPU library's own error",
        "crashed",
        rf"{CUDA}_INTERNAL_ERROR",
        "crashed on its GPU",
        advice="Check that the GPU has memory free. CUDA_LAUNCH_BLOCKING=1 shows where it began.",
    ),
    Signature(
        "The store, in words",
        "rendezvous",
        rf"{RAISED}[^\n]*(?:TCPStore|(?i:rendezvous)|PjRT_Client_Connect)",
        "could not reach the other ranks",
    ),
    Signature(
        "The fabric, in words",
        "network",
        rf"{NCCL}Last error:\s*[^\n]*(?i:\bnet\b|socket|proxy|bootstrap|message truncated)"
        rf"|{RAISED}[^\n]*NCCL warning[^\n]*(?:socket|NET/)"  # JAX's form
        rf"|{RAISED}[^\n]*(?:nvshmem[^\n]*(?:transport|connections)|\bibv_\w+ failed|UCX +ERROR)",
        "cannot use the network",
        advice="Check the network between the machines. NCCL_DEBUG=WARN tells more.",
    ),
    Signature(
        "Ray's cluster, in words",
        "infrastructure",
        rf"RaySystemError\b|{RAISED}[^\n]*(?:(?i:(?:to|with) raylet|raylet died)"
        r"|\bGCS (?:server|within|may)|node timed out during startup)"
        rf"|{_CHECK}(?:Ray component \w+ is trying to use a port|[^\n]*ray instance hasn't start)",
        "could not start or reach its Ray cluster",
        advice="Read the logs of the raylet and the GCS server, in /tmp/ray/session_latest/logs.",
    ),
    Signature(
        "A volume, in words",
        "infrastructure",
        errno("19|37|107|117", "Transport endpoint is not connected|No locks available"),
        "could not use its storage",
        advice="Check the volume and its server, then launch again.",
    ),
    Signature(
        "A process gone, in words",
        "killed",
        _about(
            r"(?:proc|process|worker|server|engine|actor|daemon)(?:es|s)?\b[^\n]{0,80}"
            r"\b(?:died|is dead|was killed|(?:exited|terminated) (?:unexpectedly|prematurely))"
        ),
        "lost a process that it had started",
        advice="Look for why that process died: most often it was killed for lack of memory.",
    ),
    OF_A_SERVER,
    Signature(
        "A wait, in words",
        "hang",
        r"(?:\w{0,30}TimeoutError|Timeout)\b|"
        + _about(r"timed out|(?:collective|nccl) timeout|timeout (?:after|wait|while|reached)"),
        "gave up waiting",
        advice="Look at what it waited for. If that was only slow, allow it more time.",
    ),
    Signature(
        "A file, in words",
        "missing_file",
        errno("2", "No such file or directory")
        + r"|OSError: (?:Not found: |Can't load )|RuntimeError: File \S+ cannot be opened|"
        + _about(
            r"(?:file|path|directory|folder|checkpoint) [^\n]{0,200}(?:does not exist|not found)"
            r"|no (?:\w+ )?(?:checkpoint|file)s? (?:\w+ )?found"
        ),
        "did not find a file",
        retry=False,
    ),
    Signature(
        "Not permitted",
        "permission",
        errno("1", "Operation not permitted"),
        "was not allowed a call to the system",
        advice="Check the container's capabilities, and what its volume allows.",
    ),
    Signature(
        "A clash of files",
        "script_error",
        errno("17|39", "Directory not empty"),
        "found a file in its way",
        advice="Let one rank write or remove it while the others wait, or use a new path.",
    ),
    MISUSE,
)


def of_exception(text: str) -> Signature | None:
    return next((each for each in ROWS if each.fits(text)), None)
