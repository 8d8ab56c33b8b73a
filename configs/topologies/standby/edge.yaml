# An edge with two hubs. It uses hub-a whenever that can deliver.
site: plant-7

ingress:
  devices: {type: mqtt, listen: "127.0.0.1:1883"}

egress:
  central:
    type: link
    address: ["hub-a.example:7447", "hub-b.example:7447"]
    tls: {cert: plant-7.pem, key: plant-7-key.pem, ca: ca.pem}

routes:
  - {name: upward, from: [devices], match: "#", to: [{egress: central}]}
  - {name: commands, from: [central], match: "#", to: [{egress: subscribers}]}
