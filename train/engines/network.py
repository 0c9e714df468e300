"""Where the nodes of a run meet, and by which interface each reaches the others."""

import ipaddress
import socket

import psutil

from shadows_core.errors import InputError


def is_loopback(address: str) -> bool:
    """By its spelling. A node's own name may resolve to loopback there, and yet be reachable."""
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def listen(address: str, port: int) -> socket.socket:
    """Where the nodes of a run meet, on the first of them."""
    host = address if is_loopback(address) else ""
    try:
        return socket.create_server((host, port), backlog=socket.SOMAXCONN)
    except OSError as error:
        raise InputError(
            f"The nodes cannot meet on port {port} ({error.strerror}). "
            "Choose another launcher.main_port."
        ) from None


def address_towards(host: str) -> str:
    """This node's address on its route to `host`. Connecting a UDP socket sends nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))
        return str(probe.getsockname()[0])


def interface_towards(host: str) -> str:
    own = address_towards(host)
    interfaces = psutil.net_if_addrs().items()
    return next(str(name) for name, entries in interfaces if own in (e.address for e in entries))
