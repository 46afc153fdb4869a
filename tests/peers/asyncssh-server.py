"""Serves SFTP with asyncssh on the loopback port in its first argument, with the keys in the current folder."""

import asyncio
import sys

import asyncssh


async def serve(port: int) -> None:
    server = await asyncssh.listen(
        "127.0.0.1",
        port,
        server_host_keys=["ed25519"],
        authorized_client_keys="authorized_keys",
        sftp_factory=True,
    )
    await server.wait_closed()


asyncio.run(serve(int(sys.argv[1])))
