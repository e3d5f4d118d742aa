"""On PYTHONPATH, logs every address that a Python process uses, and refuses all but loopback."""

import os
import sys

LOOPBACK = {"127.0.0.1", "::1", "localhost"}
_ADDRESS_AT = {"socket.connect": 1, "socket.sendto": 1, "socket.bind": 1}


def _note(line):
    descriptor = os.open(os.environ["NETWORK_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{line}\n".encode())
    os.close(descriptor)


def _watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in _ADDRESS_AT and isinstance(arguments[_ADDRESS_AT[event]], tuple):
        host = arguments[_ADDRESS_AT[event]][0]
    else:
        return
    if event == "socket.bind" and arguments[1][1] == 0:
        return  # Asking the system for a free port.
    _note(f"{'allowed' if host in LOOPBACK else 'REFUSED'} {event} {host}")
    if host not in LOOPBACK:
        raise ConnectionRefusedError(f"the tests allow loopback only, not {host}")


_note(f"started {os.getpid()}")
sys.addaudithook(_watch)
