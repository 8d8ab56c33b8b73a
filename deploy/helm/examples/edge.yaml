# One edge, whose devices log in over TLS. It keeps each message until Kafka has it.
site: plant-7
secrets: [plant-7]
service: {type: LoadBalancer}

config:
  ingress:
    devices:
      type: mqtt
      listen: ":8883"
      tls: {cert: devices.pem, key: devices-key.pem}
      auth: {passwords: passwd}
  egress:
    central:
      type: link
      address: ["hub-0.example:7447", "hub-1.example:7447"]
      tls: {cert: "${SITE}.pem", key: "${SITE}-key.pem", ca: ca.pem}
  routes:
    - {name: telemetry, match: "telemetry/#", to: [{egress: central}]}
