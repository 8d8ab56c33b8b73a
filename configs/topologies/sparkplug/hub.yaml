# The hub that makes Avro records and table rows of the plants' readings.
# Make its certificate with: sluice cert hub hub --host hub.example
site: hub

ingress:
  sites:
    type: link
    listen: ":7447"
    tls: {cert: hub.pem, key: hub-key.pem, ca: ca.pem}

egress:
  core: {type: kafka, brokers: ["${KAFKA}"]}
  db:   {type: postgres, url: "${PG_URL}", create_tables: true}

routes:
  - name: readings
    match: spBv1.0/#
    to:
      - {egress: db, topic: readings, key: "{payload.source}/{payload.name}"}
      - egress: core
        topic: readings
        key: "{payload.source}/{payload.name}"
        encode: {format: avro, schema: reading.avsc, registry: "${REGISTRY:-http://127.0.0.1:8081}", register: true}
