# A plant's devices into a Kafka cluster, exactly once, with a week's copy on site.
# Run it with KAFKA set to a broker's host:port.

site: ${SITE:-plant-7}
data: ./data
log: {format: json}
buffer:
  max_size: 10GiB

ingress:
  devices: {type: mqtt, listen: ":1883", anonymous: true}
  web:     {type: http, listen: "127.0.0.1:8080"}

egress:
  core:    {type: kafka, brokers: ["${KAFKA}"]}
  archive: {type: log, max_size: 10GiB, max_age: 7d}

routes:
  - name: alarms   # these overtake any backlog
    match: telemetry/{device}/#
    when: payload.severity >= 3
    lane: urgent
    to: [{egress: core, topic: "alarms.{site}", key: "{device}"}]
  - name: telemetry
    match: telemetry/{device}/#
    to:
      - {egress: core, topic: telemetry, key: "{device}"}
      - {egress: archive}
