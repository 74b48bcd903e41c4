"""Objects between the parent and a worker. Large tensors go beside the pickle, to save copies."""

import io
import os
import pickle
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

LARGE = 1 << 20

Packed = tuple[bytes, list[memoryview]]


def packed(value: object) -> Packed:
    large: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes < LARGE:
            return True
        large.append(raw)
        return False

    content = pickle.dumps(value, 5, buffer_callback=stays_inside)
    return pickle.dumps([each.nbytes for each in large]) + content, large


def send(connection: "Connection[Any, Any]", message: Packed) -> None:
    connection.send_bytes(message[0])
    for rest in message[1]:
        while rest:
            rest = rest[os.write(connection.fileno(), rest) :]


def receive(connection: "Connection[Any, Any]") -> Any:
    content = io.BytesIO(connection.recv_bytes())
    buffers = [np.empty(size, np.uint8).data for size in pickle.load(content)]
    for rest in buffers:
        while rest:
            if not (count := os.readv(connection.fileno(), [rest])):
                raise EOFError
            rest = rest[count:]
    return pickle.load(content, buffers=buffers)
