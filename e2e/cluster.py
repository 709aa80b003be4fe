"""A namespace of the real cluster, and what the tests put in it."""

from __future__ import annotations

import json
import os
import subprocess
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tests.support.processes import ROOT, eventually

Json = dict[str, Any]


def tool(*command: object, stdin: object = b"", check: bool = True) -> bytes:
    """Run kubectl or helm as the cluster's administrator."""
    done = subprocess.run(
        [str(word) for word in command],
        input=stdin if isinstance(stdin, bytes) else json.dumps(stdin).encode(),
        env={**os.environ, "KUBECONFIG": os.environ["E2E_KUBECONFIG"]},
        capture_output=True,
        timeout=300,
    )
    if check:
        assert done.returncode == 0, f"{command}: {done.stderr.decode()}"
    return done.stdout


class Namespace:
    def __init__(self, folder: Path) -> None:
        self.name = f"e2e-{uuid.uuid4().hex[:8]}"
        self.folder = folder
        self.image = os.environ["E2E_IMAGE"]
        self._admin = tool(
            "kubectl", "config", "view", "--raw", "--flatten", "--minify", "-o", "json"
        )
        self.port = urlsplit(json.loads(self._admin)["clusters"][0]["cluster"]["server"]).port
        self.administrator = json.loads(self._admin)["users"][0]["user"]
        tool("kubectl", "create", "namespace", self.name)
        eventually(lambda: self.kubectl("get", "serviceaccount", "default", check=False))
        self.kubeconfig = self.write_kubeconfig()

    def __enter__(self) -> Namespace:
        return self

    def __exit__(self, *_: object) -> None:
        # The namespace would wait 5 s.
        self.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
        tool("kubectl", "delete", "namespace", self.name, "--wait=false")

    def kubectl(self, *arguments: object, **options: Any) -> bytes:
        return tool("kubectl", "-n", self.name, *arguments, **options)

    def get(self, *what: str) -> Json:
        return json.loads(self.kubectl("get", *what, "-o", "json"))

    def create(self, *resources: Json) -> None:
        self.kubectl(
            "create", "-f", "-", stdin={"apiVersion": "v1", "kind": "List", "items": resources}
        )

    def shell(self, pod: str, script: str) -> str:
        return self.kubectl("exec", pod, "--", "bash", "-c", script).decode()

    def install(self, chart: str, release: str, values: Json) -> None:
        folder = ROOT / "charts" / chart
        tool("helm", "install", release, folder, "-n", self.name, "-f", "-", stdin=values)

    def write_kubeconfig(
        self, *, user: Json | None = None, port: int | None = None, scheme: str = "https"
    ) -> Path:
        """Return a kubeconfig for this namespace, perhaps with another user or through a relay."""
        config = json.loads(self._admin)
        config["contexts"][0]["context"]["namespace"] = self.name
        if user is not None:
            config["users"][0]["user"] = user
        if port:
            config["clusters"][0]["cluster"]["server"] = f"{scheme}://127.0.0.1:{port}"
        file = self.folder / f"kubeconfig-{uuid.uuid4().hex[:8]}"
        file.write_text(json.dumps(config))
        return file

    def account(self, name: str, **access: Any) -> Path:
        """Return the kubeconfig of a new service account that has the access chart's role."""
        self.kubectl("create", "serviceaccount", name)
        self.install("access", name, {"serviceAccounts": [{"name": name}], **access})
        token = self.kubectl("create", "token", name).decode().strip()
        return self.write_kubeconfig(user={"token": token})

    def stand_in(
        self, run: str = "sleep 600", *, name: str = "train", wait: bool = True, **values: Any
    ) -> str:
        """Install a stand-in cluster, and return its head pod's name once it has a job table."""
        values = {
            "clusterName": name,
            "image": self.image,
            "jobs": [{"name": "train", "run": run}],
            **values,
        }
        normalised = name.lower().replace("_", "-").replace(".", "-")
        label = f"{normalised}-{values.get('userHash', '1a2b3c4d')}"
        head = f"{label}-head"
        self.install("stand-in", label, values)
        if wait:
            list_logs = ("exec", head, "--", "ls", "/root/sky_logs")
            eventually(lambda: self.kubectl(*list_logs, check=False), 120)
        return head

    def container(self, script: str, name: str = "app") -> Json:
        return {"name": name, "image": self.image, "command": ["bash", "-c", script]}

    def pod_spec(self, script: str, **spec: Any) -> Json:
        return {
            "containers": [self.container(script)],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            **spec,
        }

    def pod(self, name: str, script: str, metadata: Json | None = None, **spec: Any) -> None:
        self.create(
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": name, **(metadata or {})},
                "spec": self.pod_spec(script, **spec),
            }
        )

    def await_phase(self, pod: str, *phases: str) -> None:
        eventually(lambda: self.get("pod", pod)["status"]["phase"] in phases, 120)
