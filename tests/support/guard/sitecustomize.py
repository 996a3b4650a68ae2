"""Refuses every socket but loopback, in the tests and in each Python process that they start."""

import sys

LOOPBACK = ("127.", "localhost", "::1")


def refuse_outside(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host and not (host.decode() if isinstance(host, bytes) else host).startswith(LOOPBACK):
        raise PermissionError(f"Tests may reach loopback only, not {host}")


sys.addaudithook(refuse_outside)
