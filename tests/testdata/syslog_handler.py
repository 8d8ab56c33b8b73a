"""Sends lines through Python's SysLogHandler to a port on loopback, by UDP and by TCP."""

import logging
import socket
import sys
from logging.handlers import SysLogHandler


def logger(port: int, kind: socket.SocketKind) -> logging.Logger:
    log = logging.getLogger(kind.name)
    log.addHandler(SysLogHandler(("127.0.0.1", port), socktype=kind))
    return log


def main(port: int) -> None:
    logger(port, socket.SOCK_DGRAM).critical("by udp")
    stream = logger(port, socket.SOCK_STREAM)
    for i in range(2000):
        stream.warning("line %d", i)
    stream.error("failed:\n  in line 2")


main(int(sys.argv[1]))
