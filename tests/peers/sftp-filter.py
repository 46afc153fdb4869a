"""Stands before OpenSSH's sftp-server, and gives it the traits of other hosts that its first argument lists.

slow      requests arrive at 1 MB/s
careless  the mode in an OPEN is ignored, as SFTPGo does
rigid     no mode or owner may be changed
cramped   only 40 files may be open at once
brittle   the first session that renames a file aside ends right after it
stuck     nothing from the first WRITE on is answered
late-N    the Nth RENAME creates the marker file, and is held until the test removes it

A host that is brittle or late has no posix-rename.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

OPEN, WRITE, RENAME = 3, 6, 18
CREATE_NEW_WITH_MODE = bytes.fromhex("0000002a 00000004")


def start_server(traits: list[str]) -> subprocess.Popen[bytes]:
    denied = ["setstat", "fsetstat"] if "rigid" in traits else []
    if any(trait.startswith(("brittle", "late-")) for trait in traits):
        denied.append("posix-rename")
    if "cramped" in traits:
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
    options = ["-P", ",".join(denied)] if denied else []
    return subprocess.Popen(["/usr/lib/openssh/sftp-server", "-u", "022", *options], stdin=subprocess.PIPE)


def wait_until_removed(marker: Path) -> None:
    deadline = time.monotonic() + 60
    while marker.exists():
        assert time.monotonic() < deadline, f"gave up waiting until {marker} is removed"
        time.sleep(0.01)


def relay(traits: list[str], marker: Path) -> None:
    server = start_server(traits)
    assert server.stdin
    is_stuck = False
    renames = 0
    while size := sys.stdin.buffer.read(4):
        packet = sys.stdin.buffer.read(int.from_bytes(size, "big"))
        is_stuck |= "stuck" in traits and packet[0] == WRITE
        if "careless" in traits and packet[0] == OPEN and packet[:-4].endswith(CREATE_NEW_WITH_MODE):
            packet = packet[:-4] + (0o666).to_bytes(4, "big")
        if "slow" in traits:
            time.sleep(len(packet) / 1e6)
        if packet[0] == RENAME:
            renames += 1
            if f"late-{renames}" in traits:
                marker.touch()
                wait_until_removed(marker)
        if not is_stuck:
            server.stdin.write(size + packet)
            server.stdin.flush()
        if "brittle" in traits and packet[0] == RENAME and packet.endswith(b".old") and not marker.exists():
            marker.touch()
            break
    server.stdin.close()
    server.wait()


relay(sys.argv[1].split(","), Path(sys.argv[2]))
