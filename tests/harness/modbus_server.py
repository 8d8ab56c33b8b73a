"""A Modbus TCP server with the units 1 and 7. It prints each write, and never answers one to register 30."""

import struct
import sys
import time

from pymodbus.datastore import ModbusSequentialDataBlock, ModbusServerContext, ModbusSlaveContext
from pymodbus.server import StartTcpServer


class Block(ModbusSequentialDataBlock):
    def setValues(self, address: int, values: list[int]) -> None:
        print("write", address, [int(v) for v in values])
        super().setValues(address, values)
        if address == 30:
            time.sleep(3600)


def words(data: bytes) -> list[int]:
    return list(struct.unpack(f">{len(data) // 2}H", data))


def unit(holding: list[int]) -> ModbusSlaveContext:
    return ModbusSlaveContext(
        co=Block(0, [1, 0]),
        di=Block(0, [0, 1]),
        ir=Block(0, words(struct.pack(">i", -70000))),
        hr=Block(0, holding + [0] * (32 - len(holding))),
        zero_mode=True,
    )


first = words(struct.pack(">hf", 205, 1.5) + struct.pack("<f", 2.5) + b"press\0" + struct.pack(">H", 4))
context = ModbusServerContext(slaves={1: unit(first), 7: unit([77])}, single=False)
StartTcpServer(context=context, address=("127.0.0.1", int(sys.argv[1])), allow_reuse_address=True)
