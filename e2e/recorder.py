"""The recorder's chart in a namespace, with a volume on the node and a webhook in a pod."""

from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from tests.support.processes import Result, eventually, isolated_environment, nemo_k8s
from tests.support.recorder import parse_metrics

from .cluster import Json, Namespace, tool

POD = "nemo-k8s-recorder-0"
_WEBHOOK = """
import http.server

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode(), flush=True)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass

http.server.HTTPServer(("", 8000), Handler).serve_forever()
"""


def on_node(script: str) -> bytes:
    return tool("docker", "exec", os.environ["E2E_NODE"], "bash", "-ec", script)


class Chart:
    """With `megabytes`, the volume has just that much room. `record` is what it holds at first."""

    def __init__(
        self, ns: Namespace, megabytes: int | None = None, record: Path | None = None, **values: Any
    ) -> None:
        self.ns = ns
        self.folder = f"/var/{ns.name}-record"
        self._laptops = 0
        self._make_volume(megabytes, record)
        ns.pod("webhook", f"exec python3 -c '{_WEBHOOK}'")
        address = eventually(lambda: ns.get("pod", "webhook")["status"].get("podIP"), 120)
        setting = f"--from-literal=apprise.conf=json://{address}:8000/s3cret"
        ns.kubectl("create", "secret", "generic", "notify", setting)
        repository, _, tag = os.environ["E2E_RECORDER_IMAGE"].rpartition(":")
        settings = {
            "image": {"repository": repository, "tag": tag},
            "volume": {"storageClass": ns.name},
            "notify": {"secretName": "notify"},
            "resources": {"requests": {"cpu": "10m"}},  # SkyPilot's pods need the rest.
        }
        ns.install("recorder", "recorder", settings | values)
        self.reader = ns.account("reader", level="recorder")
        self.await_ready()

    def __enter__(self) -> Chart:
        return self

    def __exit__(self, *_: object) -> None:
        print(self.said)  # pytest shows it if the test has failed.
        tool("helm", "uninstall", "recorder", "-n", self.ns.name)
        self.ns.kubectl("delete", "pod", "webhook", "--wait=false")
        tool("kubectl", "delete", "persistentvolume", self.ns.name, "--wait=false")

    @property
    def said(self) -> str:
        return self.ns.kubectl("logs", POD, check=False).decode()

    def await_ready(self) -> None:
        eventually(lambda: "nemo-k8s: recording " in self.said, 180)

    def replace_pod(self) -> None:
        self.ns.kubectl("delete", "pod", POD)
        self.await_ready()

    def new_laptop(self) -> dict[str, object]:
        """Return the variables of a colleague who has no record, and only the recorder."""
        self._laptops += 1
        home = self.ns.folder / f"laptop-{self._laptops}"
        return isolated_environment(home) | {"KUBECONFIG": self.reader}

    def ask(self, *arguments: object) -> Result:
        return nemo_k8s(*arguments, env=self.new_laptop())

    def has_stored(self, text: str) -> bool:
        search = ["docker", "exec", os.environ["E2E_NODE"], "grep", "-rqF", "--include=*.log"]
        return subprocess.run([*search, text, self.folder], timeout=60).returncode == 0

    def messages(self) -> list[Json]:
        return [json.loads(line) for line in self.ns.kubectl("logs", "webhook").splitlines()]

    def metrics(self) -> dict[str, float]:
        path = f"/api/v1/namespaces/{self.ns.name}/pods/{POD}:9090/proxy/metrics"
        return parse_metrics(tool("kubectl", "get", "--raw", path).decode())

    def _make_volume(self, megabytes: int | None, record: Path | None) -> None:
        on_node(f"mkdir {self.folder}")
        if megabytes:
            on_node(f"mount -t tmpfs -o size={megabytes}m record {self.folder}")
        if record:
            archive = tool("tar", "-C", record.parent, "-c", record.name)
            node = os.environ["E2E_NODE"]
            tool("docker", "exec", "-i", node, "tar", "-xC", self.folder, stdin=archive)
        on_node(f"chown -R 65532:65532 {self.folder}")  # fsGroup does not apply to a hostPath.
        spec = {
            "storageClassName": self.ns.name,
            "capacity": {"storage": "100Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": self.folder},
        }
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "spec": spec}
        self.ns.create({**volume, "metadata": {"name": self.ns.name}})
