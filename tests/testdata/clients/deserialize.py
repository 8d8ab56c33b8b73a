"""Prints a topic's first records as Confluent's deserializers read them: see payloads_test.go."""

import importlib
import json
import sys
from collections.abc import Callable

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.serialization import MessageField, SerializationContext

Deserializer = Callable[[bytes, SerializationContext], object]


def deserializer(registry: SchemaRegistryClient, kind: str, stubs: str) -> Deserializer:
    if kind == "avro":
        from confluent_kafka.schema_registry.avro import AvroDeserializer

        return AvroDeserializer(registry)
    if kind == "json":
        from confluent_kafka.schema_registry.json_schema import JSONDeserializer

        return JSONDeserializer(None, schema_registry_client=registry)
    from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
    from google.protobuf.json_format import MessageToDict

    sys.path.append(stubs)
    read = ProtobufDeserializer(importlib.import_module("meter_pb2").Meter)
    return lambda value, context: MessageToDict(read(value, context))


def main(brokers: str, url: str, topic: str, count: str, kind: str, stubs: str = "") -> None:
    read = deserializer(SchemaRegistryClient({"url": url}), kind, stubs)
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": topic, "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    for record in consumer.consume(int(count), timeout=150):
        value = read(record.value(), SerializationContext(topic, MessageField.VALUE))
        print(json.dumps(value, default=str, separators=(",", ":")))
    consumer.close()


main(*sys.argv[1:])
