"""Which context is meant, by kubectl's rules.

This picks one cluster and one user out of the files, and the client's loader then logs in with
them. The client's own merger is not used: it takes another `current-context` than kubectl
does, and an empty file, UTF-16 or JSON with tabs is an error to it. Nor is the client imported
here, so it costs nothing to learn a context's name, or that there is no kubeconfig.
"""

from __future__ import annotations

import functools
import os
import stat
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..model import Json
from ..model.errors import CannotAskError, NotConfiguredError
from . import documents, failures

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

# A pipe, as in `--kubeconfig <(vault read ...)`, can be read only once.
_pipes: dict[tuple[int, int], bytes] = {}
_reading = threading.Lock()


@dataclass(frozen=True)
class Context:
    """One kubeconfig context, with its paths made absolute."""

    name: str
    namespace: str
    server: str
    cluster: Json = field(repr=False)
    user: Json = field(repr=False)
    user_name: str = ""
    files: Sequence[Path] = ()


@dataclass
class _Merged:
    current_context: str = ""
    clusters: dict[str, Json] = field(default_factory=dict)
    users: dict[str, Json] = field(default_factory=dict)
    contexts: dict[str, Json] = field(default_factory=dict)


def load(
    kubeconfig: str | os.PathLike[str] | None,
    context: str | None,
    preferred: str | None = None,
) -> Context:
    """Return the context asked for, else `preferred` if it exists, else the current one.

    With none of these, it is the account of the pod that we run in.
    """
    files = _files(kubeconfig)
    merged = _merge(files)
    name = context or (preferred if preferred in merged.contexts else merged.current_context)
    if name:
        return _context(name, merged, files)
    if account := _in_cluster():
        return account
    raise NotConfiguredError(_why_no_context(merged, files))


def reload(context: Context) -> Context:
    """Return the context as the files have it now, since logging in again may rewrite them."""
    try:
        now = _context(context.name, _merge(context.files), context.files)
    except CannotAskError:
        return context
    # If the name has passed to another cluster, its credentials are not for this one.
    return now if now.server == context.server else context


def read(file: Path) -> Any:
    """Return the parsed file. The result is shared, so it must not be changed."""
    try:
        with _reading:
            return _parse(_contents(file))
    except OSError as error:
        raise CannotAskError(
            f"cannot read the kubeconfig {file}: {failures.describe(error)}",
        ) from None
    except documents.DocumentError as error:
        raise CannotAskError(f"the kubeconfig {file} {error}; mend it and try again") from None


@functools.lru_cache(maxsize=32)
def _parse(data: bytes) -> Any:
    return documents.parse(data) or {}


def _contents(file: Path) -> bytes:
    status = file.stat()
    identity = (status.st_dev, status.st_ino)
    is_pipe = stat.S_ISFIFO(status.st_mode)
    if is_pipe and identity in _pipes:
        return _pipes[identity]
    with file.open("rb") as stream:
        data = stream.read(documents.MAX_BYTES + 1)
    if is_pipe:
        _pipes[identity] = data
    return data


def _files(kubeconfig: str | os.PathLike[str] | None) -> list[Path]:
    listed = os.fspath(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    is_one_file = kubeconfig and os.path.exists(listed)  # whose name may hold a colon
    names = [listed] if is_one_file else listed.split(os.pathsep)
    files = [Path(os.path.expanduser(name)).absolute() for name in names if name]
    missing = [file for file in files if not os.path.exists(file)]
    if kubeconfig and missing:
        raise CannotAskError(f"the kubeconfig {missing[0]} does not exist; check --kubeconfig")
    return [file for file in files if file not in missing]


def _merge(files: Sequence[Path]) -> _Merged:
    """The first file to set a value, or to use a name, wins."""
    merged = _Merged()
    sections = {"cluster": merged.clusters, "user": merged.users, "context": merged.contexts}
    for file in files:
        document = read(file)
        try:
            merged.current_context = merged.current_context or text(document.get("current-context"))
            for kind, entries in sections.items():
                for item in document.get(f"{kind}s") or []:
                    entry = _entry(item.get(kind) or {}, file.parent)
                    entries.setdefault(text(item.get("name")), entry)
        except (AttributeError, TypeError):
            raise CannotAskError(
                f"{file} is not a kubeconfig; set KUBECONFIG to one that kubectl accepts",
            ) from None
    return merged


def text(value: object) -> str:
    """Return a value as text. To kubectl, null is the empty text."""
    return "" if value is None else str(value)


def _entry(raw: Json, folder: Path) -> Json:
    """Drop what is unset, and make paths relative to the file that names them."""
    entry = {key: value for key, value in raw.items() if value not in (None, "")}
    for key in entry.keys() & _PATH_KEYS:
        entry[key] = str(folder / entry[key])
    command = text(entry.get("exec", {}).get("command"))
    if os.sep in command:
        entry["exec"] = {**entry["exec"], "command": str(folder / command)}
    return entry


def _context(name: str, merged: _Merged, files: Sequence[Path]) -> Context:
    if name not in merged.contexts:
        known = ", ".join(merged.contexts) or "none"
        raise CannotAskError(
            f"the kubeconfig has no context {name!r}; pass --context with one of: {known}",
        )
    chosen = merged.contexts[name]
    cluster = merged.clusters.get(text(chosen.get("cluster")), {})
    if "server" not in cluster:
        known = ", ".join(merged.clusters) or "none"
        raise CannotAskError(
            f"context {name!r} uses cluster {chosen.get('cluster')!r}, which has no server; "
            f"the kubeconfig's clusters: {known}",
        )
    user_name = text(chosen.get("user"))
    return Context(
        name=name,
        namespace=text(chosen.get("namespace", "default")),
        server=_server(cluster, name),
        cluster=cluster,
        user=merged.users.get(user_name, {}),
        user_name=user_name,
        files=files,
    )


def _server(cluster: Json, context: str) -> str:
    address = text(cluster["server"]).strip().rstrip("/")
    if "://" not in address:
        secure = any(
            text(key).startswith(("certificate-authority", "insecure-skip")) for key in cluster
        )
        address = f"https://{address}" if secure else f"http://{address}"
    try:
        url = urlsplit(address)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            host = url.netloc.rpartition("@")[2]  # A password must not reach messages and records.
            return f"{url.scheme}://{host}{url.path.rstrip('/')}"
    except ValueError:
        pass
    raise CannotAskError(
        f"the server of context {context!r} is not an http(s) address; see `kubectl config view`",
    )


def _in_cluster() -> Context | None:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    port = os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port and (SERVICE_ACCOUNT / "token").exists()):
        return None
    namespace = SERVICE_ACCOUNT / "namespace"
    return Context(
        name="in-cluster",
        namespace=namespace.read_text().strip() if namespace.exists() else "default",
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        cluster={"certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")},
        user={"tokenFile": str(SERVICE_ACCOUNT / "token")},
    )


def _why_no_context(merged: _Merged, files: Sequence[Path]) -> str:
    if merged.contexts:
        known = ", ".join(merged.contexts)
        return f"the kubeconfig has no current context; pass --context with one of: {known}"
    if files:
        return f"the kubeconfig {files[0]} is empty of contexts; set KUBECONFIG to another"
    looked_in = os.environ.get("KUBECONFIG") or "~/.kube/config"
    return f"no kubeconfig in {looked_in}, and no in-cluster account; set KUBECONFIG"
