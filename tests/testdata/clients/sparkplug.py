"""Publishes births, and data by their aliases, as pysparkplug encodes them: see payloads_test.go."""

import sys
from datetime import UTC, datetime

import pysparkplug as psp
from paho.mqtt import publish

now, kind = psp.get_current_timestamp(), psp.DataType


def birth() -> list[tuple[str, bytes]]:
    return [("NBIRTH", psp.NBirth(timestamp=now, seq=0, metrics=(
        psp.Metric(now, "bdSeq", kind.INT64, value=0),
        psp.Metric(now, "level", kind.INT8, value=-1, alias=1),
        psp.Metric(now, "count", kind.UINT64, value=0, alias=2),
        psp.Metric(now, "flags", kind.BOOLEAN_ARRAY, value=(True,), alias=3),
    )).encode(include_dtypes=True))]


def data() -> list[tuple[str, bytes]]:
    return [("NDATA", psp.NData(timestamp=now, seq=1, metrics=(
        psp.Metric(now, None, kind.UINT64, value=2**64 - 1, alias=2),
        psp.Metric(now, None, kind.INT8, value=-128, alias=1),
        psp.Metric(now, None, kind.BOOLEAN_ARRAY, value=(False, True, True), alias=3),
    )).encode(include_dtypes=False))]


def types() -> list[tuple[str, bytes]]:
    """A birth with no values, and then a value of each type from an hour before."""
    born = 1904281689500
    instant = datetime.fromtimestamp(born / 1000, UTC)
    whole = {f"INT{bits}": -(2 ** (bits - 1)) for bits in (8, 16, 32, 64)} | {f"UINT{bits}": 2**bits - 1 for bits in (8, 16, 32, 64)}
    values = {
        **whole, "FLOAT": 21.3, "DOUBLE": 0.1 + 0.2, "BOOLEAN": True, "STRING": "Grüße", "DATETIME": instant, "TEXT": "a\nb",
        "UUID": "6ba7b810-9dad-11d1-80b4-00c04fd430c8", "BYTES": b"\x00\xff", "FILE": b"\x00\xff",
        **{f"{name}_ARRAY": (value, 1) for name, value in whole.items()},
        "FLOAT_ARRAY": (21.3, float("nan")), "DOUBLE_ARRAY": (0.1, float("-inf")), "BOOLEAN_ARRAY": (True, *[False] * 7, True),
        "STRING_ARRAY": ("a", "", "Grüße"), "DATETIME_ARRAY": (instant,),
    }
    declared = tuple(psp.Metric(born, name, kind[name], alias=kind[name]) for name in values)
    history = tuple(
        psp.Metric(born - 3_600_000, None, kind[name], value=value, alias=kind[name], is_historical=True) for name, value in values.items()
    )
    return [
        ("NBIRTH", psp.NBirth(timestamp=born, seq=0, metrics=declared).encode(include_dtypes=True)),
        ("NDATA", psp.NData(timestamp=born, seq=1, metrics=history).encode(include_dtypes=False)),
    ]


def main(address: str, step: str) -> None:
    host, port = address.split(":")
    for verb, payload in {"birth": birth, "data": data, "types": types}[step]():
        publish.single(f"spBv1.0/south/{verb}/line-2", payload, qos=1, hostname=host, port=int(port))


main(*sys.argv[1:])
