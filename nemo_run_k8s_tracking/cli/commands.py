"""The commands."""

import contextlib
from typing import Annotated

import typer
from typer import Argument, Option

from .. import targets
from ..api import jobs
from ..api import pod_logs as pods
from ..model import JobStatus, State, times
from ..model.errors import TrackingError, UsageError
from ..sources.base import LogRequest, Where
from ..streams import lines, notices
from ..streams.channel import Channel, LogStream, chunks_of, log_lines
from ..tracking import cancel as cancelling
from ..tracking import logs as job_logs
from ..tracking.tracker import Tracker
from . import exit_codes, output
from .options import Context, Format, JobId, Kubeconfig, Namespace, Output, Target, Task

app = typer.Typer(
    help="True state, whole logs and cancel for SkyPilot and Kubeflow jobs on Kubernetes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_LAST_LINES = 10


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("nemo-run-k8s-tracking"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _say_end(tracker: Tracker, status: JobStatus) -> None:
    unsure = "" if status.confirmed or status.state is State.UNKNOWN else ", unconfirmed"
    notices.say("\n  ".join((f"{tracker} is {status.state}{unsure}. {status.message}", *status.notes)))


@app.command()
def ls(
    all_namespaces: Annotated[bool, Option("--all-namespaces", "-A", help="List every namespace.")] = False,
    format: Output = Format.text,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List every job, whoever launched it, and mark idle GPUs."""
    found = jobs.list_jobs(all_namespaces=all_namespaces, namespace=namespace, context=context, kubeconfig=kubeconfig)
    if format is Format.json:
        output.write_json([job.to_json() for job in found])
    elif found:
        from . import screens

        screens.listing(found, all_namespaces)
    else:
        notices.say("no jobs in any namespace" if all_namespaces else "no jobs in this namespace; -A looks in all")


@app.command()
def status(
    target: Target,
    job: JobId = None,
    task: Task = None,
    format: Output = Format.text,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show a job's state, the reason for it, and its pods."""
    tracker = targets.find(target, job, task, Where(namespace, context, kubeconfig))
    reading = tracker.last or tracker.read()
    if format is Format.json:
        output.write_json(reading.to_json())
    else:
        from . import screens

        screens.status(reading)
        if reading.state is State.FAILED:
            request = LogRequest(tail=_LAST_LINES, quiet=True)
            with contextlib.suppress(TrackingError):  # `logs` says why there is no log.
                screens.last_lines(LogStream(lambda emit: job_logs.read(tracker, request, emit)))
    job_logs.keep_tail(tracker)


@app.command()
def logs(
    target: Target,
    job: JobId = None,
    task: Task = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Wait for the start, and stream until the end.")] = False,
    tail: Annotated[int | None, Option(metavar="N", help="Begin with the last N lines of each node.")] = None,
    node: Annotated[int | None, Option(metavar="RANK", help="Only this node's lines, with no prefix.")] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print a job's log. With -f, the exit code tells how the job ended."""
    request = jobs.log_request(follow, tail, node)
    tracker = targets.find(target, job, task, Where(namespace, context, kubeconfig))
    output.exit_when_stdout_closes()
    with contextlib.closing(Channel(lambda emit: job_logs.read(tracker, request, emit))) as channel:
        output.write_log(channel, lines.node_prefix)
    if follow and tracker.last:
        _say_end(tracker, tracker.last)
        raise typer.Exit(exit_codes.for_end(tracker.last))


@app.command()
def wait(
    target: Target,
    job: JobId = None,
    task: Task = None,
    timeout: Annotated[str | None, Option(metavar="D", help="Give up after this long, such as 90s or 2h.")] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Block until a job ends. The exit code tells how."""
    from . import screens

    seconds = None if timeout is None else times.parse_duration(timeout, "--timeout")
    tracker = targets.find(target, job, task, Where(namespace, context, kubeconfig))
    with screens.live_state() as show:
        end = jobs.wait(tracker, seconds, show)
    _say_end(tracker, end)
    raise typer.Exit(exit_codes.for_end(end))


@app.command()
def cancel(
    target: Target,
    job: Annotated[
        int | None, Option(metavar="N", help="The job's id; else the cluster's only unfinished job.")
    ] = None,
    task: Task = None,
    wait: Annotated[bool, Option("--wait", help="Return only when the job's processes are gone.")] = False,
    timeout: Annotated[str, Option(metavar="D", help="How long --wait waits.")] = f"{cancelling.TIMEOUT_SECONDS:.0f}s",
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Stop one job, and say what is still up."""
    seconds = times.parse_duration(timeout, "--timeout")
    tracker = targets.find(target, job, task, Where(namespace, context, kubeconfig), for_cancel=True)
    _say_end(tracker, cancelling.cancel(tracker, wait, seconds))


@app.command()
def save(
    target: Target,
    job: JobId = None,
    task: Task = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep saving until the job ends.")] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Copy a job's state and log into the record. Prints the log's folder."""
    from . import screens

    tracker = targets.find(target, job, task, Where(namespace, context, kubeconfig))
    with screens.progress_bar() as progress:
        reading, folder = job_logs.save(tracker, follow, progress)
    notices.say(f"saved {tracker}, which is {reading.state}")
    output.write(bytes(folder) + b"\n")


@app.command("pod-logs")
def pod_logs(
    target: Annotated[
        str | None, Argument(metavar="[POD | TYPE/NAME]", help="A pod, or a workload such as job/train.")
    ] = None,
    inline_container: Annotated[str | None, Argument(metavar="[CONTAINER]", help="The same as -c.")] = None,
    selector: Annotated[
        str | None, Option("--selector", "-l", metavar="SELECTOR", help="Read the pods with these labels.")
    ] = None,
    container: Annotated[str | None, Option("--container", "-c", metavar="NAME", help="Read this container.")] = None,
    all_containers: Annotated[bool, Option("--all-containers", help="Read every container, init ones too.")] = False,
    all_pods: Annotated[bool, Option("--all-pods", help="Read all of a workload's pods; implies --prefix.")] = False,
    follow: Annotated[bool, Option("--follow", "-f", help="Stream until the containers have ended for good.")] = False,
    previous: Annotated[bool, Option("--previous", "-p", help="Read the container's run before this one.")] = False,
    tail: Annotated[
        int | None, Option(metavar="N", help="Begin with the last N lines; 10 with -l, else all (-1).")
    ] = None,
    since: Annotated[str | None, Option(metavar="D", help="Only lines newer than this, such as 5m.")] = None,
    since_time: Annotated[str | None, Option(metavar="TIME", help="Only lines from this RFC 3339 time on.")] = None,
    until: Annotated[str | None, Option(metavar="TIME|D", help="Stop at this time, or at so long ago.")] = None,
    timestamps: Annotated[bool, Option("--timestamps", help="Put the time before each line.")] = False,
    prefix: Annotated[bool, Option("--prefix", help="Put the pod and container before each line.")] = False,
    limit_bytes: Annotated[int | None, Option(metavar="N", help="Stop each container's log after N bytes.")] = None,
    grep: Annotated[str | None, Option(metavar="REGEX", help="Only the lines that match.")] = None,
    ignore_errors: Annotated[bool, Option("--ignore-errors", help="Go on when one log cannot be read.")] = False,
    max_log_requests: Annotated[int, Option(metavar="N", help="The most logs to follow at once.")] = 5,
    pod_running_timeout: Annotated[
        str | None,
        Option(
            metavar="D", help="How long to wait for a pod; else 20s for one to exist, and no limit for it to start."
        ),
    ] = None,
    insecure_skip_tls_verify_backend: Annotated[
        bool,
        Option(
            "--insecure-skip-tls-verify-backend", help="Let the API server skip checking the kubelet's certificate."
        ),
    ] = False,
    format: Output = Format.text,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """`kubectl logs` that never loses or repeats a line."""
    if container and inline_container:
        raise UsageError("name the container once: with -c, or after the pod")
    as_json = format is Format.json
    stream = pods.pod_logs(
        target,
        container or inline_container,
        selector=selector,
        all_containers=all_containers,
        all_pods=all_pods,
        follow=follow,
        previous=previous,
        tail=tail,
        since=since,
        since_time=since_time,
        until=until,
        timestamps=timestamps and not as_json,
        prefix=prefix,
        limit_bytes=limit_bytes,
        grep=grep,
        ignore_errors=ignore_errors,
        max_log_requests=max_log_requests,
        pod_running_timeout=pod_running_timeout,
        insecure_skip_tls_verify_backend=insecure_skip_tls_verify_backend,
        namespace=namespace,
        context=context,
        kubeconfig=kubeconfig,
    )
    output.exit_when_stdout_closes()
    with stream:
        chunks, label = chunks_of(stream)
        if as_json:
            output.write_json_lines(log_lines(chunks, lines.no_prefix))
        else:
            output.write_log(chunks, label, separate=follow)


@app.command()
def doctor(namespace: Namespace = None, context: Context = None, kubeconfig: Kubeconfig = None) -> None:
    """Check the set-up, and name each fix. It covers the kubeconfig, permissions, versions and the NeMo Run hook."""
    from . import doctor as checks

    raise typer.Exit(0 if checks.run(Where(namespace, context, kubeconfig)) else exit_codes.CANNOT_ASK)
