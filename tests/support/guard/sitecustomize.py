"""Bars Python from every address but loopback. On PYTHONPATH, it holds in child processes too."""

import ipaddress
import sys


def is_loopback(host):
    if isinstance(host, bytes):
        host = host.decode()
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in (None, "", "localhost")
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def refuse_other_hosts(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if not is_loopback(host):
        raise RuntimeError(f"Tests may reach loopback only, not {host!r}")


sys.addaudithook(refuse_other_hosts)
