"""Publishes a birth, or data by its aliases, as pysparkplug encodes them: see payloads_test.go."""

import sys

import pysparkplug as psp
from paho.mqtt import publish


def main(address: str, step: str) -> None:
    now, kind = psp.get_current_timestamp(), psp.DataType
    if step == "birth":
        topic = "NBIRTH"
        payload = psp.NBirth(timestamp=now, seq=0, metrics=(
            psp.Metric(now, "bdSeq", kind.INT64, value=0),
            psp.Metric(now, "level", kind.INT8, value=-1, alias=1),
            psp.Metric(now, "count", kind.UINT64, value=0, alias=2),
            psp.Metric(now, "flags", kind.BOOLEAN_ARRAY, value=(True,), alias=3),
        )).encode(include_dtypes=True)
    else:
        topic = "NDATA"
        payload = psp.NData(timestamp=now, seq=1, metrics=(
            psp.Metric(now, None, kind.UINT64, value=2**64 - 1, alias=2),
            psp.Metric(now, None, kind.INT8, value=-128, alias=1),
            psp.Metric(now, None, kind.BOOLEAN_ARRAY, value=(False, True, True), alias=3),
        )).encode(include_dtypes=False)
    host, port = address.split(":")
    publish.single(f"spBv1.0/south/{topic}/line-2", payload, qos=1, hostname=host, port=int(port))


main(*sys.argv[1:])
