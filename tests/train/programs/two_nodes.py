"""What a cluster's launcher does: run a command twice, numbered, and give both our input."""

import os
import subprocess
import sys
import threading

nodes = [
    subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, bufsize=0, env=os.environ | {"NODE": n})
    for n in "01"
]


def forward():
    while chunk := os.read(0, 4096):
        for node in nodes:
            node.stdin.write(chunk)
    os._exit(1)


threading.Thread(target=forward, daemon=True).start()
sys.exit(max(abs(node.wait()) for node in nodes))
