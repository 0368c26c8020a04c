"""The soak's clients. Each is a thread that keeps one habit, so that the mix of habits holds steady."""

import http.client
import socket
import struct
from collections import Counter
from random import Random
from threading import Event, Thread

from . import bodies
from .answers import fault_in
from .server import LOOPBACK, PATIENCE

# Longer than the 60 seconds for which the server bears a client that does nothing.
LONGEST_STALL = 90


class Fault(Exception):
    """The server did something that it never should."""


class Client(Thread):
    def __init__(self, port: int, index: int, seed: int, stop: Event) -> None:
        super().__init__(daemon=True)
        self.connection = http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE)
        self.random, self.stop = Random(f"{seed} {index}"), stop
        self.habit = HABITS[index % len(HABITS)]
        self.outcomes: Counter[str] = Counter()
        self.faults: list[str] = []
        self.route, self.body = "", b""

    def run(self) -> None:
        while not self.stop.wait(self.random.uniform(0, 0.2)):
            self.route = self.random.choice(bodies.ROUTES)
            try:
                self.outcomes[self.habit(self)] += 1
            # Whatever it is, a thread that died of it would leave the soak lighter and still passing.
            except Exception as cause:
                self.faults.append(f"{self.habit.__name__} {self.route}: {cause!r}, for {self.body[:2000]!r}")
                self.connection.close()
        self.connection.close()

    def ordinary(self) -> str:
        self.send(self.valid())
        self.judge(self.answer(200).read())
        return f"answered on {self.route}"

    def malformed(self) -> str:
        spoil = self.random.choice([bodies.broken, bodies.mutated])
        self.send(spoil(bodies.valid(self.route, self.random), self.random))
        answer = self.answer(400, 404, 413, *([200] if spoil is bodies.mutated else []))
        content = answer.read()
        self.connection.close()
        if answer.status == 200:
            self.judge(content)
            return "odd but answered"
        if b'"error"' not in content:
            raise Fault(f"status {answer.status} with no error object")
        return "malformed and refused"

    def leaving(self) -> str:
        body, point = self.valid(), self.random.choice(["sending", "waiting", "reading"])
        self.connection.connect()
        if self.random.random() < 0.5:
            # Closing then resets the connection.
            self.connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.send(body, self.random.randrange(len(body)) if point == "sending" else None)
        if point == "reading":
            self.answer(200).read(self.random.randint(1, 4000))
        else:
            self.stop.wait(self.random.random() ** 4)
        self.connection.close()
        return f"left while {point}"

    def slow(self) -> str:
        self.connect_narrowly()
        self.send(self.valid())
        answer, content = self.answer(200), b""
        while piece := answer.read(1024):
            content += piece
            self.stop.wait(0.1)
        self.judge(content)
        return "read slowly"

    def stalled(self) -> str:
        self.connect_narrowly()
        self.route = bodies.CHAT
        self.send(bodies.encode(bodies.long_winded(self.random)))
        answer, seconds = self.answer(200), self.random.uniform(1, LONGEST_STALL)
        self.stop.wait(seconds)
        try:
            self.judge(answer.read())
        except (http.client.IncompleteRead, ConnectionResetError):
            if seconds < 55:
                raise
            return "stalled and cut off"
        return "stalled and resumed"

    def connect_narrowly(self) -> None:
        """Loopback's usual buffers would swallow a whole answer, and the server would never have to wait."""
        self.connection.close()
        self.connection.sock = narrow = socket.socket()
        narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        narrow.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        narrow.settimeout(PATIENCE)
        narrow.connect((LOOPBACK, self.connection.port))

    def valid(self) -> bytes:
        return bodies.encode(bodies.valid(self.route, self.random))

    def send(self, body: bytes, cut: int | None = None) -> None:
        self.body = body
        headers = {"content-type": "application/json", "content-length": str(len(body))}
        self.connection.request("POST", self.route, body[:cut], headers)

    def answer(self, *statuses: int) -> http.client.HTTPResponse:
        answer = self.connection.getresponse()
        if answer.status not in statuses:
            raise Fault(f"status {answer.status}: {answer.read(400)!r}")
        return answer

    def judge(self, content: bytes) -> None:
        if fault := fault_in(self.route, content):
            raise Fault(fault)


HABITS = [Client.stalled] + [Client.slow] * 2 + [Client.malformed] * 3 + [Client.leaving] * 5 + [Client.ordinary] * 9
