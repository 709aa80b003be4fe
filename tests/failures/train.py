"""A small distributed training, into which `plant.py` puts faults. It needs PyTorch.

Each argument is `FAULT@RANKS:STEP`, or an option such as `record`. Step 0 is before the process
group is up, and RANKS is a list with commas, or `all`.
"""

import argparse
import ctypes
import faulthandler
import json
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record
from torch.utils.data import DataLoader

STEPS = 12
RANK = int(os.environ["RANK"])
OPTIONS = [each for each in sys.argv[1:] if "@" not in each]
log = logging.getLogger("train")


def fail_an_assertion():
    assert torch.ones(3).shape == (4,), "the batch has the wrong shape"


def multiply_wrong_shapes():
    torch.ones(2, 3) @ torch.ones(4, 5)


def divide_by_zero():
    return 1 / (RANK - RANK)


def raise_several_lines():
    raise ValueError("the config is wrong:\n  lr: must be positive\n  Connection closed by peer")


def raise_words_of_memory():
    raise ValueError("cannot parse the sample 'CUDA out of memory. Tried to allocate 2.00 GiB'")


def raise_words_of_a_peer():
    raise RuntimeError("label 'Connection closed by peer' timed out of the vocabulary")


def raise_at_first_attempt():
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        open("/data/flaky.bin").close()


def raise_at_second_attempt():
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "1":
        divide_by_zero()


def import_a_missing_module():
    import transformer_engine  # noqa: F401


def wrap_a_missing_file():
    try:
        open("/data/tokenizer.model").close()
    except OSError as error:
        raise RuntimeError("cannot build the tokenizer") from error


def fail_in_a_fallback():
    try:
        open("/data/cache.json").close()
    except OSError:
        json.loads("{broken")


def fill_the_disk():
    with open("/dev/full", "w") as file:
        file.write("checkpoint")


def save_to_a_full_disk():
    torch.save(torch.ones(100_000), "/dev/full")


def write_where_forbidden():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o500)
        if os.geteuid() == 0:
            os.seteuid(65534)
        try:
            open(f"{folder}/step.pt", "w").close()
        finally:
            os.seteuid(os.getuid())


def allocate_too_much():
    torch.empty(1 << 46)


def make_a_nan_gradient():
    with torch.autograd.detect_anomaly():
        (torch.zeros(1, requires_grad=True) - 1).sqrt().backward()


def call_a_closed_port():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        socket.create_connection(closed.getsockname())


def segfault():
    ctypes.string_at(0)


def abort():
    os.abort()


def be_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def be_terminated():
    os.kill(os.getpid(), signal.SIGTERM)


def lose_the_node():
    os.kill(os.getppid(), signal.SIGKILL)
    be_killed()


def terminate_the_launcher():
    os.kill(os.getppid(), signal.SIGTERM)
    sleep()


def exit_silently():
    os._exit(3)


def exit_early():
    sys.exit(0)


def log_and_exit():
    try:
        {}["input_ids"]
    except KeyError:
        log.exception("the step failed")
        sys.exit(1)


def sleep():
    time.sleep(3600)


def call_an_extra_collective():
    dist.all_reduce(torch.ones(4096))


def survive_an_error():
    try:
        open("/data/optional.yaml").close()
    except OSError:
        traceback.print_exc()


def lose_a_thread():
    thread = threading.Thread(target=call_a_closed_port)
    thread.start()
    thread.join()


class BadBatch(Exception):
    pass


def raise_a_class_of_its_own():
    raise BadBatch("shard 17 has no rows")


def raise_words_of_a_nan():
    return {}["loss is nan"]


def raise_a_timeout():
    raise TimeoutError("Timed out waiting 20000ms for the tokenizer")


def raise_a_group():
    raise ExceptionGroup("2 shards are bad", [ValueError("shard 1"), ValueError("shard 2")])  # noqa: F821


def recurse():
    recurse()


def check_the_loss():
    raise RuntimeError(f"loss is {float('nan')} at step 7")


def allocate_a_list():
    return [0] * (1 << 50)


def compile_bad_syntax():
    compile("def broken(:", "model.py", "exec")


def parse_bad_arguments():
    argparse.ArgumentParser().parse_args(["--lr"])


def exit_with_words():
    sys.exit("the dataset is empty")


def fail_and_clean_up():
    try:
        divide_by_zero()
    finally:
        os.remove("/data/lock")


def be_frozen():
    os.kill(os.getpid(), signal.SIGSTOP)


def raise_when_terminated():
    def handle(number, frame):
        raise RuntimeError("asked to stop")

    signal.signal(signal.SIGTERM, handle)


def survive_a_timeout():
    try:
        dist.TCPStore("127.0.0.1", 1, timeout=timedelta(seconds=1))
    except RuntimeError:
        log.exception("no metrics store; going on without")


class Samples:
    def __init__(self, fault):
        self._fault = fault

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return self._fault()


def load_a_missing_sample():
    list(DataLoader(Samples(lambda: open("/data/00042.jpg").close()), num_workers=1))


def lose_a_loader():
    list(DataLoader(Samples(be_killed), num_workers=1))


def give_a_loader_a_bus_error():
    list(DataLoader(Samples(lambda: os.kill(os.getpid(), signal.SIGBUS)), num_workers=1))


def plant(step):
    for argument in sys.argv[1:]:
        fault, _, place = argument.partition("@")
        ranks, _, at = place.partition(":")
        if at == str(step) and (ranks == "all" or str(RANK) in ranks.split(",")):
            globals()[fault]()


def report(step, loss):
    if "bar" in OPTIONS:
        bar = f"{100 * step // STEPS:3}%|{'#' * step:{STEPS}}| {step}/{STEPS}"
        print(f"\r\x1b[32m{bar} [00:01<00:01, 9.00it/s]\x1b[0m", end="", file=sys.stderr)
    elif "quiet" not in OPTIONS:
        log.info("step %d/%d loss %.4f", step, STEPS, loss)


def store_of_this_attempt():
    """Without it, restarted workers find the addresses of the dead ones."""
    if "restartable" not in OPTIONS:
        return {}
    store, rank, world_size = next(dist.rendezvous("env://"))
    fresh = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    return {"store": fresh, "rank": rank, "world_size": world_size}


def train():
    plant(0)
    dist.init_process_group("gloo", timeout=timedelta(seconds=40), **store_of_this_attempt())
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=10))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1), process_group=group)
    for step in range(1, STEPS + 1):
        plant(step)
        if "monitored" in OPTIONS:
            dist.monitored_barrier(group)
        loss = model(torch.randn(4, 8)).square().mean()
        loss.backward()
        if RANK == 0:
            report(step, loss.item())
    dist.barrier()
    os._exit(0)  # Taking Gloo's groups down can hang.


def train_and_wrap_errors():
    try:
        train()
    except Exception as error:
        raise RuntimeError("training failed") from error


def train_and_log_errors():
    try:
        train()
    except Exception:
        log.exception("training failed")
        sys.exit(1)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    if "faulthandler" in OPTIONS:
        faulthandler.enable()
    mains = {"wrap": train_and_wrap_errors, "log": train_and_log_errors}
    main = next((mains[each] for each in OPTIONS if each in mains), train)
    (record(main) if "record" in OPTIONS else main)()
