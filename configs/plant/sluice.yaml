# A plant with no other gateway. It reads an oven over Modbus and a press over OPC UA, shows
# their values to local panels, sends them to the hub, and takes the panels' setpoints.
site: plant-7

ingress:
  panels: {type: mqtt, listen: "${MQTT:-127.0.0.1:1883}"}
  oven:
    type: modbus
    address: "${OVEN:-127.0.0.1:5020}"
    source: oven-1
    every: 1s
    points:
      temp:     {holding: 0, type: int16, scale: 0.1, unit: C}
      jammed:   {holding: 8, bit: 2}
      setpoint: {holding: 20, scale: 0.1, unit: C, writable: true}
  press:
    type: opcua
    url: "opc.tcp://${PRESS:-127.0.0.1:4840}"
    source: press-1
    cert: sluice.pem
    key: sluice-key.pem
    trust: press.der
    username: "${PRESS_USER}"
    password: "${PRESS_PASSWORD}"
    nodes:
      temp:  {id: "ns=2;s=Temp", unit: C}
      speed: {id: "ns=2;s=Speed", writable: true}
    browse: ["Press/Motor*/Amps"]

egress:
  central: {type: link, address: "${HUB}", tls: {cert: plant-7.pem, key: plant-7-key.pem, ca: ca.pem}}

routes:
  # A jam overtakes any backlog, once when it begins and once when it ends.
  - name: jams
    match: oven/{machine}/jammed
    when: payload.quality == "good"
    lane: urgent
    rules:
      - alarm: {key: "{site}/{machine}/jam", raise: payload.value == true}
    to: [{egress: central, topic: "alarms/{machine}/jam"}]
  - name: readings
    from: [oven, press]
    match: "#"
    when: payload.quality != nil   # and so not the result of a write
    to:
      - {egress: central}
      - {egress: subscribers, retain: true}
  # A setpoint that cannot be made within ten seconds is not made at all.
  - {name: set-oven, from: [panels], match: "set/oven/+", to: [{egress: oven, expire: 10s}]}
  - {name: set-press, from: [panels], match: "set/press/+", to: [{egress: press, expire: 10s}]}
