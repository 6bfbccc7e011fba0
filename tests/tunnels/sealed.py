"""Keeps a network namespace that has only a loopback, and so accepts no connection.

    unshare --net python sealed.py PORT SOCKET

Its one way out is that PORT on its own loopback leads to a Unix socket.
"""

import socket
import subprocess
import sys
import threading
from contextlib import suppress


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def bridge(listener, path):
    while True:
        inner, outer = listener.accept()[0], socket.socket(socket.AF_UNIX)
        outer.connect(path)
        for ends in ((inner, outer), (outer, inner)):
            threading.Thread(target=copy, args=ends, daemon=True).start()


if __name__ == "__main__":
    port, path = sys.argv[1:]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    listener = socket.create_server(("127.0.0.1", int(port)))
    print("ready", flush=True)
    bridge(listener, path)
