"""Which extended resources are GPUs, or accelerators like them.

The same vendors also name resources that are no accelerator: network cards (`nvidia.com/hostdev`,
`aws.amazon.com/efa`) and shares of one (`nvidia.com/gpumem`). So each form is listed.
"""

from __future__ import annotations

import re

from ...model import Json

_FORMS = (
    r".+/[pv]?gpu(\.shared)?",
    r".+/mig-.+",
    # A device plugin may rename the resource after the model: h100, tesla-t4, GA102GL_A10, mi300x.
    r"(nvidia|amd)\.com/([a-z]+[-_])*"
    r"([abhklptv]|g[abhv]|ad|tu|mi|[gr]tx[-_]?a?)\d+(?!.*(mem|core)).*",
    r"google\.com/tpu",
    r"cloud-tpus\.google\.com/.+",
    r"aws\.amazon\.com/neuron(core|device)?",
    r"habana\.ai/gaudi",
    r"gpu\.intel\.com/(i915|xe)",
    r"huawei\.com/ascend\d+[a-z]?\d*",
    r"cambricon\.com/mlu\d*",
    r"hygon\.com/dcu(num)?",
    r"volcano\.sh/vgpu-number",
    r"aliyun\.com/gpu-count",
)
_ACCELERATOR = "|".join(_FORMS)  # compiled on first use, which most commands never make


def gpus(pod: Json) -> int:
    """Return how many the pod asks for. A MIG slice or a shared GPU counts as one."""
    total = 0
    for container in pod["spec"]["containers"]:
        resources = container.get("resources", {})
        wanted = resources.get("requests", {}) | resources.get("limits", {})
        for resource, count in wanted.items():
            if (
                "/" in resource
                and re.fullmatch(_ACCELERATOR, resource.lower())
                and str(count).isdecimal()
            ):
                total += int(count)
    return total
