# A plant whose nodes speak Sparkplug B. Make its certificate with: sluice cert site plant-7
site: plant-7

ingress:
  nodes: {type: mqtt, listen: "127.0.0.1:1883"}

egress:
  central:
    type: link
    address: "hub.example:7447"
    tls: {cert: plant-7.pem, key: plant-7-key.pem, ca: ca.pem}

routes:
  # Decoding here keeps the aliases, and the requests for rebirths, beside the nodes.
  - name: plant
    from: [nodes]
    match: spBv1.0/#
    rules:
      - decode: {format: sparkplug}
      - time: payload.time
      - lookup: {table: assets.csv, key: "{payload.source}", into: asset}
    to: [{egress: central}]
  # {"speed": 1200} on set/north/line-1/press becomes a DCMD, with the type that the birth declared.
  - name: setpoints
    match: set/{group}/{node}/{device}
    to:
      - {egress: subscribers, topic: "spBv1.0/{group}/DCMD/{node}/{device}", expire: 10s, encode: {format: sparkplug}}
