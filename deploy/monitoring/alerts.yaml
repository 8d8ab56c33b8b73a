# Alert rules for Prometheus. Each names its section of the runbook. SluiceDown takes
# every job with "sluice" in its name to be gateways.
groups:
  - name: sluice
    rules:
      - alert: SluiceDown
        expr: up{job=~".*sluice.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          runbook: docs/runbook.md#sluice-is-down

      - alert: SluiceDiskFailed
        expr: sluice_buffer_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "A write or sync failed on {{ $labels.instance }}, and nothing is acknowledged."
          runbook: docs/runbook.md#failed-disk

      - alert: SluiceDiskFull
        expr: sluice_buffer_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full, and nothing is acknowledged."
          runbook: docs/runbook.md#disk-full

      - alert: SluiceLaneFull
        expr: sluice_lane_full == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Lane {{ $labels.lane }} of {{ $labels.instance }} is full, and its publishers wait."
          runbook: docs/runbook.md#disk-full

      - alert: SluiceSubscribersFull
        expr: sluice_subscriber_room_used_ratio == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no room for subscribers, and their publishers wait."
          runbook: docs/runbook.md#no-room-for-subscribers

      - alert: SluiceSubscribersFilling
        expr: sluice_subscriber_room_used_ratio >= 0.5 < 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Half of the room for subscribers of {{ $labels.instance }} is in use."
          runbook: docs/runbook.md#no-room-for-subscribers

      - alert: SluiceBufferFilling
        expr: predict_linear(sluice_buffer_room_bytes[30m], 4 * 3600) < 0 and on (job, instance) sluice_egress_oldest_message_age_seconds > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The buffer of {{ $labels.instance }} will be full within four hours."
          runbook: docs/runbook.md#disk-full

      - alert: SluiceDiskSlow
        expr: histogram_quantile(0.9, rate(sluice_buffer_sync_duration_seconds_bucket[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} are slow, and so are its acks."
          runbook: docs/runbook.md#slow-disk

      - alert: SluiceBufferDamaged
        expr: sluice_buffer_damaged_records_total > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost messages to damage on its disk."
          runbook: docs/runbook.md#damaged-segment

      - alert: SluiceEgressDown
        expr: sluice_egress_connected == 0 unless sluice_egress_paused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach egress {{ $labels.egress }}."
          runbook: docs/runbook.md#uplink-down

      - alert: SluiceSourceDown
        expr: sluice_ingress_source_down == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Ingress {{ $labels.ingress }} of {{ $labels.instance }} cannot read from its source."
          runbook: docs/runbook.md#uplink-down

      - alert: SluiceEgressBehind
        expr: sluice_egress_oldest_message_age_seconds > 3600 and sluice_egress_connected == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Messages for egress {{ $labels.egress }} of {{ $labels.instance }} have waited over an hour."
          runbook: docs/runbook.md#uplink-down

      - alert: SluiceEgressPaused
        expr: sluice_egress_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Egress {{ $labels.egress }} of {{ $labels.instance }} has been paused for an hour."
          runbook: docs/runbook.md#uplink-down

      - alert: SluiceMessagesParked
        expr: sluice_egress_parked_messages > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages for egress {{ $labels.egress }} of {{ $labels.instance }} wait for a topic."
          runbook: docs/runbook.md#parked-messages

      - alert: SluiceDeadLetters
        expr: sluice_egress_dead_letters > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Egress {{ $labels.egress }} of {{ $labels.instance }} has dead letters."
          runbook: docs/runbook.md#dead-letters

      - alert: SluiceLaneDropping
        expr: increase(sluice_lane_dropped_messages_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Lane {{ $labels.lane }} of {{ $labels.instance }} drops messages to make room."
          runbook: docs/runbook.md#dropped-messages

      - alert: SluiceMessagesShed
        expr: increase(sluice_ingress_shed_messages_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages at QoS 0 from ingress {{ $labels.ingress }} of {{ $labels.instance }} reach local subscribers only."
          runbook: docs/runbook.md#dropped-messages

      - alert: SluiceSessionsAbandoned
        expr: increase(sluice_subscriber_abandoned_sessions_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has ended sessions to make room."
          runbook: docs/runbook.md#dropped-messages

      - alert: SluiceDatagramsDropped
        expr: increase(sluice_ingress_dropped_datagrams_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Ingress {{ $labels.ingress }} of {{ $labels.instance }} loses datagrams."
          runbook: docs/runbook.md#dropped-messages

      - alert: SluiceCertificateExpiring
        expr: sluice_certificate_remaining_seconds < 30 * 86400 >= 3 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} expires within 30 days."
          runbook: docs/runbook.md#expired-certificate

      - alert: SluiceCertificateExpired
        expr: sluice_certificate_remaining_seconds < 3 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} has expired, or will within three days."
          runbook: docs/runbook.md#expired-certificate

      - alert: SluiceReloadFailed
        expr: sluice_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new config, and runs on the old."
          runbook: docs/runbook.md#a-reload-failed

      - alert: SluiceSiteOffline
        expr: sluice_edge_connected == 0 unless on (job, edge) sluice_edge_connected == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Site {{ $labels.edge }} has a link to no hub."
          runbook: docs/runbook.md#a-site-is-offline

      - alert: SluiceSiteNeedsAttention
        expr: sluice_fleet_site_findings > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Site {{ $labels.edge }} reports a {{ $labels.level }}."
          runbook: docs/runbook.md#a-site-needs-attention
