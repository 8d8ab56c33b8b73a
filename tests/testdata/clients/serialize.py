"""Prints a record from each of Confluent's serializers, which register its schema: see payloads_test.go."""

import importlib
import sys
from decimal import Decimal
from pathlib import Path

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

METER = '{"$schema": "http://json-schema.org/draft-07/schema#", "title": "Meter", "required": ["id"]}'


def main(url: str, schemas: str, stubs: str) -> None:
    registry = SchemaRegistryClient({"url": url})
    sys.path.append(stubs)
    meter = importlib.import_module("meter_pb2").Meter
    records = {
        "avro": (
            AvroSerializer(registry, Path(schemas, "meter.avsc").read_text()),
            {"id": "m", "value": ("long", 2**53 + 1), "at": 1904281689500, "price": Decimal("-12.34"), "tags": {"raw": b"\x00\xff"}},
        ),
        "protobuf": (
            ProtobufSerializer(meter, registry),
            meter(id="m", pulse_count=2**64 - 1, raw=b"\x00\xff", state="ON", place={"hall": "n"}, phases=[-1, 2]),
        ),
        "json": (JSONSerializer(METER, registry), {"id": "gone", "place": {"hall": "n"}}),
    }
    for kind, (serialize, value) in records.items():
        print(kind, serialize(value, SerializationContext(kind, MessageField.VALUE)).hex())


main(*sys.argv[1:])
