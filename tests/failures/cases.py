"""The failures that `plant.py` causes. Each one's cause is known by construction."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

LOGS = Path(__file__).parent / "logs"


@dataclass(frozen=True)
class Case:
    """`arguments` go to `train.py`, and `flags` to torchrun. `error` is a part of the answer."""

    arguments: str
    category: str | None
    node: int | None = None
    rank: int | None = None
    error: str = ""
    nodes: int = 2
    per_node: int = 2
    flags: str = ""
    absent_nodes: int = 0


TEE = "--tee 3"
RESTART = "--max-restarts 1"

CASES = {
    # These seven were planted at step 13 of another script, and are not planted again.
    "fine": Case("", None),
    "key": Case("", "script_error", 1, 3, "KeyError"),
    "file": Case("", "missing_file", 1, 2, "part-00017.bin"),
    "kill": Case("", "killed", 0, 1, "SIGKILL"),
    "hang": Case("", "hang", 1, 2),
    "import": Case("", "import_error", error="flash_attn"),
    "noise": Case("", "script_error", 1, 2, "ValueError"),
    "assertion": Case("fail_an_assertion@2:7", "script_error", 2, 2, "AssertionError", 3, 1),
    "tee": Case("multiply_wrong_shapes@3:7", "script_error", 1, 3, "mat1", flags=TEE),
    "record": Case("divide_by_zero@2:7 record", "script_error", 1, 2, "ZeroDivisionError"),
    "every-rank": Case("divide_by_zero@all:7", "script_error", error="ZeroDivisionError"),
    "several-lines": Case("raise_several_lines@1:7 bar", "script_error", 0, 1, "ValueError"),
    "words-of-memory": Case("raise_words_of_memory@1:7", "script_error", 1, 1, "ValueError", 2, 1),
    "words-of-a-peer": Case("raise_words_of_a_peer@2:7", "script_error", 1, 2, "vocabulary"),
    "wrapped": Case("wrap_a_missing_file@3:7 wrap", "missing_file", 1, 3, "tokenizer.model"),
    "fallback": Case("fail_in_a_fallback@1:7", "script_error", 1, 1, "JSONDecodeError", 2, 1),
    "logged": Case("log_and_exit@3:7", "script_error", 1, 3, "KeyError"),
    "import-on-a-node": Case("import_a_missing_module@2,3:0", "import_error", 1, None, "engine"),
    "before-the-group": Case("divide_by_zero@1:0", "script_error", 0, 1, "ZeroDivisionError"),
    "disk": Case("fill_the_disk@0:7 bar", "disk_full", 0, 0, "No space left", 2, 1),
    "disk-in-torch": Case("save_to_a_full_disk@1:7", "disk_full", 1, 1, "", 2, 1),
    "permission": Case("write_where_forbidden@1:7", "permission", 0, 1, "step.pt", 1, 3),
    "allocation": Case("allocate_too_much@1:7", "host_out_of_memory", 1, 1, "allocate", 2, 1),
    "nan": Case("make_a_nan_gradient@1:7", "nan", 1, 1, "nan values", 2, 1),
    "closed-port": Case("call_a_closed_port@2:7", "network", 1, 2, "ConnectionRefusedError"),
    "loader-file": Case("load_a_missing_sample@1:7", "missing_file", 1, 1, "00042.jpg", 2, 1),
    "loader-killed": Case("lose_a_loader@1:7", "killed", 1, 1, "DataLoader", 2, 1),
    "loader-bus-error": Case("give_a_loader_a_bus_error@0:7", "shared_memory", 0, 0, "", 2, 1),
    "segfault": Case("segfault@3:7 faulthandler", "crashed", 1, 3, "SIGSEGV"),
    "abort": Case("abort@1:7", "crashed", 1, 1, "SIGABRT", 3, 1, TEE),
    "terminated": Case("be_terminated@2:7", "killed", 1, 2, "SIGTERM"),
    "node-lost": Case("lose_the_node@1:7", "infrastructure", 1, 1, "", 3, 1),
    "launcher-terminated": Case("terminate_the_launcher@2:7", "killed", 1, None, "SIGTERM"),
    "silent-exit": Case("survive_an_error@0:3 exit_silently@2:7", "script_error", 1, 2, "code 3"),
    "early-exit": Case("exit_early@3:7", "script_error", 1, 3),
    "survived": Case("survive_an_error@all:3 lose_a_thread@1:12", None, nodes=2, per_node=1),
    "survived-then-killed": Case("survive_an_error@3:5 be_killed@3:7", "killed", 1, 3, "SIGKILL"),
    "survived-then-hung": Case("survive_an_error@2:5 sleep@3:7", "hang", 1, 3),
    "hang-of-a-node": Case("sleep@1:7", "hang", 1, 1, nodes=3, per_node=1),
    "hang-of-rank-0": Case("sleep@0:7", "hang", 0, 0, nodes=3, flags=TEE),
    "hang-at-a-barrier": Case("sleep@2:7 monitored", "hang", 1, 2),
    "absent-node": Case(
        "",
        "rendezvous",
        per_node=1,
        flags="--rdzv-backend c10d --rdzv-conf join_timeout=10",
        absent_nodes=1,
    ),
    "absent-node-static": Case(
        "", "rendezvous", nodes=3, per_node=1, flags="--rdzv-conf timeout=15", absent_nodes=1
    ),
    "restart-in-vain": Case(
        "raise_at_first_attempt@1:7", "missing_file", 0, 1, "flaky.bin", nodes=1, flags=RESTART
    ),
    "redirected": Case("be_killed@2:7", "killed", 1, 2, "SIGKILL", flags="--redirects 3"),
}

# These were planted after the rules were written.
LATER = {
    "recovered": Case("raise_at_first_attempt@1:7 restartable", None, nodes=1, flags=RESTART),
    "restarted": Case(
        "raise_at_first_attempt@1:7 raise_at_second_attempt@0:7 restartable",
        "script_error",
        0,
        0,
        "ZeroDivisionError",
        nodes=1,
        flags=RESTART,
    ),
    "restarted-nodes": Case(
        "divide_by_zero@1:7 restartable", "script_error", 1, 1, "ZeroDivisionError", 2, 1, RESTART
    ),
    "own-class": Case("raise_a_class_of_its_own@5:7", "script_error", 2, 5, "BadBatch", nodes=4),
    "words-of-a-nan": Case("raise_words_of_a_nan@6:7", "script_error", 1, 6, "KeyError", 2, 4),
    "own-timeout": Case("raise_a_timeout@1:7", "script_error", 1, 1, "tokenizer", 2, 1),
    "group": Case("raise_a_group@1:7", "script_error", 1, 1, "shard", 2, 1),
    "recursion": Case(
        "recurse@1:7", "script_error", 1, 1, "RecursionError", 2, 1, f"{TEE} --role trainer"
    ),
    "nan-everywhere": Case("check_the_loss@all:7", "nan", error="loss is nan"),
    "memory-error": Case("allocate_a_list@0:7", "host_out_of_memory", 0, 0, "MemoryError", 2, 1),
    "syntax": Case("compile_bad_syntax@all:0", "script_error", error="SyntaxError", per_node=3),
    "arguments": Case("parse_bad_arguments@all:0", "script_error", error="--lr"),
    "exit-with-words": Case("exit_with_words@1:7", "script_error", 1, 1, "", 2, 1),
    "failed-clean-up": Case("fail_and_clean_up@1:7", "script_error", 1, 1, "ZeroDivision", 2, 1),
    "all-log-and-exit": Case("fail_an_assertion@3:7 log", "script_error", 1, 3, "AssertionError"),
    "all-log-a-kill": Case("be_killed@0:7 log", "killed", 0, 0, "SIGKILL"),
    "all-log-a-hang": Case("sleep@3:7 log", "hang", 1, 3),
    "frozen": Case("be_frozen@1:7", "hang", 0, 1),
    "hang-and-handler": Case("raise_when_terminated@all:1 sleep@2:7 record", "hang", 1, 2),
    "hang-before-the-group": Case("sleep@3:0", "rendezvous", 1, 3),
    "extra-collective": Case("call_an_extra_collective@2:7", "hang", 1, 2),
    "last-step": Case("divide_by_zero@3:12 bar", "script_error", 1, 3, "ZeroDivisionError"),
    "two-killed": Case("be_killed@2,3:7", "killed", 1, None, "SIGKILL"),
    "two-ranks-lost": Case("lose_the_node@2,3:7", "infrastructure", 1, None),
    "survived-a-timeout": Case("survive_a_timeout@1:3 quiet", None, per_node=1),
    "survived-then-crashed": Case("survive_a_timeout@2:3 segfault@1:7", "crashed", 0, 1, "SIGSEGV"),
    "role-rank": Case(
        "fill_the_disk@2:7", "disk_full", 1, 2, "No space", flags=f"{TEE} --role rank"
    ),
    "filtered": Case(
        "wrap_a_missing_file@3:7 record",
        "missing_file",
        1,
        3,
        "tokenizer.model",
        flags=f"{TEE} --role rank --local-ranks-filter 0",
    ),
    "redirected-error": Case("divide_by_zero@2:7", "script_error", 1, 2, flags="--redirects 3"),
    "c10d": Case(
        "divide_by_zero@2:7", "script_error", 0, 2, "ZeroDivision", 1, 3, "--rdzv-backend c10d"
    ),
}
CASES |= LATER
