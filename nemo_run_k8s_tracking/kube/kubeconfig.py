"""Finding the cluster and the account, by kubectl's rules.

The client's own loader differs from kubectl where it hurts: the last file's `current-context` wins instead of the
first's, an empty file is an error, `proxy-url` is dropped, and private keys stay in temporary files until exit.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from ..model import Json
from ..model.errors import CannotAskError, NotConfiguredError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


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


def load(kubeconfig: str | os.PathLike[str] | None, context: str | None, preferred: str | None = None) -> Context:
    """Return the context asked for, else `preferred` if it exists, else the current one, else the pod's account."""
    files = _files(kubeconfig)
    current, entries = _merge(files)
    contexts = entries["contexts"]
    name = context or (preferred if preferred in contexts else current)
    if not name:
        return _in_cluster(files, contexts)
    if name not in contexts:
        known = ", ".join(contexts) or "none"
        raise CannotAskError(f"the kubeconfig has no context {name!r}; pass --context with one of: {known}")
    chosen = contexts[name]
    cluster = entries["clusters"].get(str(chosen.get("cluster")), {})
    if not cluster.get("server"):
        known = ", ".join(entries["clusters"]) or "none"
        raise CannotAskError(
            f"context {name!r} uses cluster {chosen.get('cluster')!r}, which has no server; "
            f"the kubeconfig's clusters: {known}"
        )
    namespace, user = str(chosen.get("namespace") or "default"), str(chosen.get("user"))
    return Context(name, namespace, _server(cluster, name), cluster, entries["users"].get(user, {}), user, files)


def with_current_user(context: Context) -> Context:
    """Return the context with its user as the files have it now, since logging in again may rewrite them."""
    with contextlib.suppress(CannotAskError):
        entries = _merge(context.files)[1]
        # If the file now describes another cluster, its credentials are not for this one.
        if any(each.get("server") == context.cluster.get("server") for each in entries["clusters"].values()):
            return replace(context, user=entries["users"].get(context.user_name, context.user))
    return context


def _server(cluster: Json, context: str) -> str:
    address = str(cluster["server"]).strip().rstrip("/")
    if "://" not in address:
        secure = any(key.startswith(("certificate-authority", "insecure-skip")) for key in cluster)
        address = f"{'https' if secure else 'http'}://{address}"
    try:
        url = urlsplit(address)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    except ValueError:
        pass
    raise CannotAskError(f"the server of context {context!r} is not an http(s) address; see `kubectl config view`")


def _files(kubeconfig: str | os.PathLike[str] | None) -> list[Path]:
    listed = os.fspath(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    files = [Path(os.path.expanduser(name)).absolute() for name in listed.split(os.pathsep) if name]
    if kubeconfig and (missing := [file for file in files if not os.path.exists(file)]):
        raise CannotAskError(f"the kubeconfig {missing[0]} does not exist; check --kubeconfig")
    return [file for file in files if os.path.exists(file)]


def _merge(files: Sequence[Path]) -> tuple[str, dict[str, dict[str, Json]]]:
    """The first file to set a value, or to use a name, wins."""
    current = ""
    entries: dict[str, dict[str, Json]] = {section: {} for section in _SECTIONS}
    for file in files:
        document = read(file)
        try:
            current = current or str(document.get("current-context") or "")
            for section, key in _SECTIONS.items():
                for item in document.get(section) or []:
                    entries[section].setdefault(str(item.get("name")), _anchored(item.get(key) or {}, file.parent))
        except (AttributeError, TypeError):
            raise CannotAskError(f"{file} is not a kubeconfig; set KUBECONFIG to one that kubectl accepts") from None
    return current, entries


def read(file: Path) -> Any:
    try:
        data = file.read_bytes()
    except OSError as error:
        raise CannotAskError(f"cannot read the kubeconfig {file}: {error.strerror}") from None
    try:
        return json.loads(data)  # JSON may be indented with tabs, which YAML may not.
    except ValueError:
        pass
    try:
        return next(yaml.load_all(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), None) or {}
    except (yaml.YAMLError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise CannotAskError(f"the kubeconfig {file} is not valid YAML{place}; mend it and try again") from None


def _anchored(entry: Json, folder: Path) -> Json:
    entry = {key: value for key, value in entry.items() if value not in (None, "")}
    entry.update({key: str(folder / entry[key]) for key in _PATH_KEYS if key in entry})
    if os.sep in (command := entry.get("exec", {}).get("command", "")):
        entry["exec"] = {**entry["exec"], "command": str(folder / command)}
    return entry


def _in_cluster(files: Sequence[Path], contexts: Json) -> Context:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port and (SERVICE_ACCOUNT / "token").exists()):
        if contexts:
            known = ", ".join(contexts)
            raise NotConfiguredError(f"the kubeconfig has no current context; pass --context with one of: {known}")
        if files:
            raise NotConfiguredError(f"the kubeconfig {files[0]} is empty of contexts; set KUBECONFIG to another")
        looked = os.environ.get("KUBECONFIG") or "~/.kube/config"
        raise NotConfiguredError(f"no kubeconfig in {looked}, and no in-cluster account; set KUBECONFIG")
    namespace = SERVICE_ACCOUNT / "namespace"
    return Context(
        name="in-cluster",
        namespace=namespace.read_text().strip() if namespace.exists() else "default",
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        cluster={"certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")},
        user={"tokenFile": str(SERVICE_ACCOUNT / "token")},
    )
