"""Connections from a run's processes to process 0, for waiting and for stopping together.

The processes meet at the coordinator's address, and then leave that port to JAX. Unlike a JAX
collective, a wait on these connections has no time limit, a signal can end it, and it notices a
process that has failed.
"""

import atexit
import ipaddress
import json
import os
import re
import socket
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import NoReturn

from data_tools.errors import InputError
from data_tools.io.progress import say
from simnet.runtime import explain_failure

MEETING_SECONDS = 300

_PATIENCE_SECONDS = 10
_DATA, _FAILURE, _GOODBYE = b"d", b"f", b"g"  # the first byte of a message


def host_and_port(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"\[?(.+?)\]?:(\d{1,5})", address)
    if not found or not 0 < int(found[2]) < 2**16:
        raise InputError("--coordinator must be HOST:PORT, as in node1:4242.")
    return found[1], int(found[2])


def _resolve(address: str) -> tuple[socket.AddressFamily, str, int]:
    host, port = host_and_port(address)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"The host of the coordinator {address} is unknown.") from error
    family, _, _, _, place = min(found, key=lambda each: each[0] != socket.AF_INET)
    return family, str(place[0]), port


def numeric(address: str) -> str:
    family, ip, port = _resolve(address)
    return f"[{ip}]:{port}" if family == socket.AF_INET6 else f"{ip}:{port}"


def admit_others(address: str, total: int) -> dict[int, Connection]:
    """Process 0 listens until all the others have connected and said their numbers."""
    family, ip, port = _resolve(address)
    try:
        server = socket.create_server((ip, port), family=family, backlog=total)
    except OSError as error:
        raise InputError(
            f"Process 0 can't listen at {address} ({os.strerror(error.errno or 0)}). Give "
            "--coordinator an address of this host and a free port. Under srun, set "
            "JAX_COORDINATOR_ADDRESS to that."
        ) from error
    say(f"Waiting at {numeric(address)} for the run's other processes")
    if ipaddress.ip_address(ip).is_loopback:
        say("Only this host can reach that. For others, name the coordinator by its IP address.")

    numbers = {_greeting(number, total): number for number in range(1, total)}
    links: dict[int, Connection] = {}
    deadline = time.monotonic() + MEETING_SECONDS
    with server:
        server.settimeout(1)
        while numbers and time.monotonic() < deadline:
            with suppress(OSError, EOFError):  # nobody came, or a stranger did
                link = Connection(server.accept()[0].detach())
                greeting = link.recv_bytes(100) if link.poll(_PATIENCE_SECONDS) else b""
                if greeting in numbers:
                    links[numbers.pop(greeting)] = link
                else:
                    link.close()
    if numbers:
        raise InputError(
            f"Process {min(numbers.values())} didn't reach {address} in {MEETING_SECONDS} seconds. "
            "Start each process with the same --coordinator and --processes."
        )
    for link in links.values():
        link.send_bytes(_greeting(0, total))
    return dict(sorted(links.items()))


def reach_first(address: str, number: int, total: int) -> dict[int, Connection]:
    _, ip, port = _resolve(address)
    say(f"Waiting for process 0 at {address}, and for the run's other processes")
    deadline = time.monotonic() + MEETING_SECONDS
    while True:
        try:
            connection = socket.create_connection((ip, port), _PATIENCE_SECONDS)
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise InputError(f"Process 0 can't be reached at {address} ({error}).") from error
            time.sleep(0.2)
    connection.setblocking(True)
    link = Connection(connection.detach())
    with suppress(OSError, EOFError):
        link.send_bytes(_greeting(number, total))
        if link.poll(MEETING_SECONDS) and link.recv_bytes(100) == _greeting(0, total):
            return {0: link}
    raise InputError(
        f"Process 0 stopped, or didn't admit this one at {address}. Give each process the same "
        "--processes and its own --process-id, and use a port that no other program has."
    )


def _greeting(number: int, total: int) -> bytes:
    return f"SimNet process {number} of {total}".encode()


class Peers:
    """Process 0 has a link to each other process, and passes their messages on."""

    def __init__(self, number: int, total: int, links: dict[int, Connection]) -> None:
        self.number, self.total, self._links = number, total, links
        self._inboxes: dict[int, SimpleQueue[bytes]] = {peer: SimpleQueue() for peer in links}
        self._sending, self._leaving = threading.Lock(), threading.Lock()
        # Threads listen, since the main one may be stuck in a step that awaits a failed process.
        for peer in links:
            threading.Thread(target=self._listen, args=(peer,), daemon=True).start()
        atexit.register(self._send, _GOODBYE)

    def gather(self, content: bytes) -> list[bytes]:
        """Every process's content, in their order."""
        if self.number > 0:
            self._send(_DATA + content)
            return [self._receive(0) for _ in range(self.total)]
        contents = [content, *map(self._receive, self._links)]
        for each in contents:
            self._send(_DATA + each)
        return contents

    def fail(self, error: BaseException) -> NoReturn:
        failure = explain_failure(error)
        if not failure:
            if not self._leaving.locked():  # or it only follows from another process's failure
                traceback.print_exception(error)
            failure = 1, f"error: process {self.number} failed with {error!r}"
        self._leave(*failure)

    def _send(self, message: bytes) -> None:
        with self._sending:
            for link in self._links.values():
                with suppress(OSError):  # its listener reports a lost process
                    link.send_bytes(message)

    def _receive(self, peer: int) -> bytes:
        try:
            message = self._inboxes[peer].get(timeout=6 * _PATIENCE_SECONDS)
        except Empty:
            say("Waiting for the run's other processes")
            message = self._inboxes[peer].get()
        if message == _GOODBYE:
            raise InputError(f"Process {peer} ended early. Give all processes the same command.")
        return message.removeprefix(_DATA)

    def _listen(self, peer: int) -> None:
        message = b""
        while message != _GOODBYE:
            try:
                message = self._links[peer].recv_bytes()
            except (OSError, EOFError):
                self._leave(1, f"error: process {peer} was killed, or its host was lost.")
            if message.startswith(_FAILURE):
                self._leave(*json.loads(message.removeprefix(_FAILURE)))
            self._inboxes[peer].put(message)

    def _leave(self, status: int, message: str) -> NoReturn:
        """Exit without JAX's own shutdown, which would wait five minutes and then abort."""
        self._leaving.acquire()
        try:
            self._send(_FAILURE + json.dumps([status, message]).encode())
            say(message)
            # The others need time to hear of it, and JAX aborts them if process 0 goes first.
            time.sleep(3 if self.number == 0 else 1)
        finally:
            os._exit(status)
