# A telecom site. Alarms overtake everything, counters cross the uplink once a minute,
# logs take what is left, and configuration commands come back down.
site: pop-12

ingress:
  elements: {type: mqtt, listen: "${MQTT:-127.0.0.1:1883}"}
  logs: {type: syslog, listen: "${SYSLOG:-127.0.0.1:5514}", time_zone: UTC}
  traps: {type: snmp, listen: "${SNMP:-127.0.0.1:1162}", communities: {olts: "${COMMUNITY}"}}
  polls:
    type: snmp_poll
    targets: ["${OLT:-127.0.0.1:1161}"]
    community: "${COMMUNITY}"
    every: 1m
    get: [sysName]
    tables: [ifOperStatus, ifHCInOctets, ifHCOutOctets, ifInErrors]

buffer:
  lanes: {bulk: {when_full: drop_oldest}}

egress:
  central: {type: link, address: "${HUB}", tls: {cert: pop-12.pem, key: pop-12-key.pem, ca: ca.pem}}

routes:
  # A port's alarm is raised once, however often the element repeats it, and changes at most
  # every 30s while the port flaps. Its raise and its clear have one topic and one key.
  - name: links
    match: snmp/{element}/{trap}
    when: trap in ["linkDown", "linkUp"]
    lane: urgent
    rules:
      - set:
          port: find(payload.variables ?? [], .oid startsWith "1.3.6.1.2.1.2.2.1.1.")?.value ?? 0   # ifIndex
      - alarm: {key: "{site}/{element}/link/{payload.port}", raise: trap == "linkDown", damp: 30s}
    to: [{egress: central, topic: "alarms/{element}/link"}]
  - name: traps
    match: snmp/{element}/{trap}
    when: trap not in ["linkDown", "linkUp"]
    lane: urgent
    to: [{egress: central, topic: "alarms/{element}/{trap}", key: "{site}/{element}"}]
  # An element whose counters stop is an alarm too, which clears when they are back.
  - name: silence
    match: counters/{element}
    rules:
      - absent: {key: "{site}/{element}/silent", for: 5m}
    to: [{egress: central, topic: "alarms/{element}/silent"}]
  - name: grave-logs
    match: syslog/{host}/{severity}
    when: payload.level <= 2
    lane: urgent
    to: [{egress: central, topic: "alarms/{host}/{severity}"}]
  - name: logs
    match: syslog/#
    lane: bulk
    to: [{egress: central}]
  - name: counters
    match: counters/{element}
    rules:
      - aggregate: {window: 1m, fields: [crc_errors]}
    to: [{egress: central}]
  - name: readings
    match: polls/#
    to: [{egress: central}]
  - name: commands
    from: [central]
    match: config/#
    to: [{egress: subscribers}]
