"""Linux network namespaces that are joined only to each other, by links that this process carries.

Carrying the packets here gives delays and cuts on any kernel, also one without netem.
"""

import ctypes
import fcntl
import os
import select
import struct
import subprocess
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_CLONE_NEWNET = 0x40000000
_TUNSETIFF = 0x400454CA
_BARE_IP_PACKETS = 0x1001


def can_make_namespaces():
    trial = "command -v ip nsenter && unshare --net --mount true && test -w /dev/net/tun"
    return subprocess.run(trial, shell=True, capture_output=True).returncode == 0


class Namespace:
    """With a `hosts` file of its own. It lasts until its holder's input is closed."""

    def __init__(self, stack, hosts):
        script = 'mount --bind "$0" /etc/hosts && ip link set lo up && echo && exec cat'
        command = ["unshare", "--net", "--mount", "sh", "-c", script, str(hosts)]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.enter_context(holder)
        assert holder.stdout.readline()
        self._stack = stack
        self._pid = holder.pid
        self.inside = ["nsenter", f"--target={holder.pid}", "--net", "--mount"]

    def plug(self, name, address, peer):
        with ThreadPoolExecutor(1) as pool:  # Only that thread enters the namespace.
            device = pool.submit(self._open_device, name).result()
        self._stack.callback(os.close, device)
        for command in (f"address add {address} peer {peer} dev {name}", f"link set {name} up"):
            subprocess.run([*self.inside, "ip", *command.split()], check=True)
        return device

    def _open_device(self, name):
        with Path(f"/proc/{self._pid}/ns/net").open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
        device = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH", name.encode(), _BARE_IP_PACKETS))
        return device


class Wire:
    """One direction of a link. While it `is_cut`, packets are lost."""

    def __init__(self, stack, source, target, delay):
        self.is_cut = False
        self._ended = threading.Event()
        thread = threading.Thread(target=self._carry, args=(source, target, delay))
        thread.start()
        stack.callback(thread.join)
        stack.callback(self._ended.set)

    def _carry(self, source, target, delay):
        under_way = deque()
        while not self._ended.is_set():
            wait = under_way[0][0] - time.monotonic() if under_way else delay
            if select.select([source], [], [], max(wait, 0))[0]:
                under_way.append((time.monotonic() + delay, os.read(source, 2**16)))
            while under_way and under_way[0][0] <= time.monotonic():
                _, packet = under_way.popleft()
                if not self.is_cut:
                    os.write(target, packet)
