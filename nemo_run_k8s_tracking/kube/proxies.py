"""Which proxy a request goes through, by kubectl's rules. No I/O."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

from ..model.errors import CannotAskError

DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


def address(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or DEFAULT_PORTS[url.scheme]


def proxy_for(
    server: SplitResult,
    proxy_url: str | None,
    environment: Mapping[str, str],
) -> SplitResult | None:
    """Return the kubeconfig's proxy, else the environment's unless NO_PROXY has the server."""

    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    if not proxy_url and not _excluded(*address(server), variable("no_proxy")):
        proxy_url = variable(f"{server.scheme}_proxy")
    if not proxy_url:
        return None
    try:
        proxy = urlsplit(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
        if address(proxy)[0]:
            return proxy
    except (ValueError, KeyError):
        pass
    raise CannotAskError(
        "the proxy is not an http, https or socks5 address; check proxy-url and HTTPS_PROXY",
    )


def _excluded(host: str, port: int, no_proxy: str) -> bool:
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        ip = None
    if host == "localhost" or (ip and ip.is_loopback):
        return True
    entries = [entry.strip().lower() for entry in no_proxy.split(",")]
    if "*" in entries:
        return True
    names = [entry.removesuffix(f":{port}") for entry in entries if entry]
    if ip:
        return any(_in_network(ip, name.strip("[]")) for name in names)
    return any(_in_domain(host, name) for name in names)


def _in_network(ip: ipaddress.IPv4Address | ipaddress.IPv6Address, network: str) -> bool:
    try:
        return ip in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False


def _in_domain(host: str, domain: str) -> bool:
    """`example.com` covers itself and its subdomains; with `.` or `*.` before it, only those."""
    return host == domain or host.endswith("." + domain.lstrip("*."))
