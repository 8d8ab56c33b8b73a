"""Runs one step of a durable STOMP subscriber with stomp.py, and prints what it is sent: see consumers_test.go."""

import json
import queue
import sys

import stomp
from stomp.utils import Frame

frames: "queue.Queue[str]" = queue.Queue()


class Listener(stomp.ConnectionListener):
    def on_receipt(self, frame: Frame) -> None:
        frames.put(frame.headers["receipt-id"])

    def on_error(self, frame: Frame) -> None:
        frames.put("error: " + frame.headers["message"])

    def on_message(self, frame: Frame) -> None:
        client.ack(frame.headers["ack"])
        print(frame.body)
        frames.put("message")


def await_frames(*wanted: str) -> None:
    missing = list(wanted)
    while missing:
        got = frames.get(timeout=120)
        if got.startswith("error"):
            print(got)
            sys.exit()
        if got in missing:
            missing.remove(got)


port, headers, messages = int(sys.argv[1]), json.loads(sys.argv[2]), int(sys.argv[3])
client = stomp.Connection12([("127.0.0.1", port)])
client.set_listener("", Listener())
client.connect(wait=True, headers={"client-id": "historian"})
client.subscribe("/topic/plant.>", id="1", ack="client-individual", headers=headers, receipt="subscribed")
await_frames("subscribed", *["message"] * messages)
client.unsubscribe(id="1", receipt="left")
await_frames("left")
