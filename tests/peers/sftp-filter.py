"""Stands before OpenSSH's sftp-server, and gives it the traits of other hosts that its first argument lists.

slow      requests arrive at 1 MB/s
careless  the mode in an OPEN is ignored, as SFTPGo does
brittle   the first session that renames a file aside ends right after it
stuck     nothing from the first WRITE on is answered
"""

import subprocess
import sys
import time
from pathlib import Path

OPEN, WRITE, RENAME = 3, 6, 18


def relay(traits: list[str], marker: Path) -> None:
    old = ["-P", "posix-rename"] if "brittle" in traits else []
    server = subprocess.Popen(["/usr/lib/openssh/sftp-server", "-u", "022", *old], stdin=subprocess.PIPE)
    assert server.stdin
    is_stuck = False
    while size := sys.stdin.buffer.read(4):
        packet = sys.stdin.buffer.read(int.from_bytes(size, "big"))
        is_stuck |= "stuck" in traits and packet[0] == WRITE
        if "careless" in traits and packet[0] == OPEN and packet.endswith((0o600).to_bytes(4, "big")):
            packet = packet[:-4] + (0o666).to_bytes(4, "big")
        if "slow" in traits:
            time.sleep(len(packet) / 1e6)
        if not is_stuck:
            server.stdin.write(size + packet)
            server.stdin.flush()
        if "brittle" in traits and packet[0] == RENAME and packet.endswith(b".old") and not marker.exists():
            marker.touch()
            break
    server.stdin.close()
    server.wait()


relay(sys.argv[1].split(","), Path(sys.argv[2]))
