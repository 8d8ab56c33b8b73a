"""Pushes with OpenTelemetry's SDK and Influx's client, and prints how each was answered: see telemetry_test.go."""

import sys

import grpc
from influxdb_client import InfluxDBClient, Point, WritePrecision
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException
from opentelemetry._logs import SeverityNumber
from opentelemetry.exporter.otlp.proto.grpc._log_exporter import OTLPLogExporter as GRPCLogs
from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter as GRPCMetrics
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter as HTTPLogs
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter as HTTPMetrics
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import InMemoryLogRecordExporter, LogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricExporter
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation, View
from opentelemetry.sdk.resources import Resource

address, token = sys.argv[1:]
url, login, patience = f"http://{address}", {"authorization": f"Bearer {token}"}, 120


def export(service: str, metrics: MetricExporter, logs: LogRecordExporter) -> None:
    resource, reader = Resource({"service.name": service}), InMemoryMetricReader()
    view = View(instrument_name="force", aggregation=ExponentialBucketHistogramAggregation(max_scale=0))
    meter = MeterProvider([reader], resource, views=[view]).get_meter("plant")
    meter.create_gauge("temp", unit="C").set(20.5, {"line": 1})
    meter.create_counter("parts").add(2**53 + 1)
    meter.create_histogram("cycle", explicit_bucket_boundaries_advisory=[5]).record(7)
    meter.create_histogram("force").record(3)
    collected = reader.get_metrics_data()
    assert collected is not None

    provider, kept = LoggerProvider(resource), InMemoryLogRecordExporter()
    provider.add_log_record_processor(SimpleLogRecordProcessor(kept))
    provider.get_logger("plant").emit(body="jam", severity_number=SeverityNumber.ERROR, attributes={"line": 1})
    print(service, metrics.export(collected).name, logs.export(kept.get_finished_logs()).name)


def write(secret: str, record: Point | str) -> None:
    with InfluxDBClient(url, token=secret, org="acme", enable_gzip=True, timeout=patience * 1000) as client:
        try:
            client.write_api(SYNCHRONOUS).write("plant", record=record)
            print("influx written")
        except ApiException as refusal:
            print("influx", refusal.status, refusal.message)


def call(secret: str, request: bytes) -> None:
    with grpc.insecure_channel(address) as channel:
        method = channel.unary_unary("/opentelemetry.proto.collector.logs.v1.LogsService/Export")
        try:
            method(request, metadata=[("authorization", f"Bearer {secret}")], timeout=patience)
        except grpc.RpcError as refusal:
            print("grpc", refusal.code().name, refusal.details())


export(
    "http",
    HTTPMetrics(f"{url}/v1/metrics", headers=login, timeout=patience),
    HTTPLogs(f"{url}/v1/logs", headers=login, timeout=patience),
)
export(
    "grpc",
    GRPCMetrics(url, headers=login, timeout=patience, compression=grpc.Compression.Gzip),
    GRPCLogs(url, headers=login, timeout=patience),
)
point = Point("press 1").tag("hall", "a,b=c").field("count", 2**53 + 1).field("note", 'a "b"').time(1904281689500, WritePrecision.MS)
write(token, point)
write(token, "press temp=1\npress temp")
write("not-the-token-of-anyone", "press temp=1")
call(token, b"\x0a\x7f")
call("not-the-token-of-anyone", b"")
