"""A program: one of TVM's RPC trackers or servers on the loopback address, which prints its port.

    python rpc_node.py tracker
    python rpc_node.py server TRACKER_PORT KEY FAULT

It ends, with all its children, when its standard input closes or its time is up, so it cannot outlive a test.
"""

import os
import select
import signal
import socket
import sys
import threading
import time

from tvm.rpc import server

HOST = "127.0.0.1"
LIFETIME_SECONDS = 900


def die():
    os.killpg(0, signal.SIGKILL)


FAULTS = {
    "dies": die,
    "crashes": lambda: os._exit(1),  # only the session's process, as when a model's code is at fault
    "hangs": lambda: time.sleep(LIFETIME_SECONDS),
}


def plant(fault):
    """Fail when a session loads its second library: for `verify`, halfway through a model."""
    load, loaded = server._load_module, []

    def load_or_fail(path):
        loaded.append(path)
        if len(loaded) == 2:
            FAULTS[fault]()
        return load(path)

    server._load_module = load_or_fail


def main(role, tracker_port=None, key=None, fault="none"):
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    listener = socket.create_server((HOST, 0))
    port = listener.getsockname()[1]
    if role == "tracker":
        from tvm.rpc import tracker

        loop, arguments = tracker._tracker_server, (listener, "stop")
    else:
        if fault != "none":
            plant(fault)
        loop, arguments = server._listen_loop, (listener, port, key, (HOST, int(tracker_port)), None, None)
    threading.Thread(target=loop, args=arguments, daemon=True).start()
    print(port, flush=True)
    select.select([sys.stdin], [], [], LIFETIME_SECONDS)
    die()


if __name__ == "__main__":
    main(*sys.argv[1:])
