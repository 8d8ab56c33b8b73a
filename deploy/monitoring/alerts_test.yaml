# For `promtool test rules`. Gateway "well" must raise nothing, and "ill" raises everything.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="sluice",instance="well"}', values: 1+0x70}
      - {series: 'up{job="sluice",instance="ill"}', values: 0+0x70}
      - {series: 'up{job="node",instance="other"}', values: 0+0x70}
      - {series: 'sluice_buffer_failed{instance="well"}', values: 0+0x70}
      - {series: 'sluice_buffer_failed{instance="ill"}', values: 1+0x70}
      - {series: 'sluice_buffer_disk_full{instance="ill"}', values: 1+0x70}
      - {series: 'sluice_buffer_damaged_records_total{instance="well"}', values: 0+0x70}
      - {series: 'sluice_buffer_damaged_records_total{instance="ill"}', values: 3+0x70}
      - {series: 'sluice_lane_full{instance="well"}', values: 0+0x67 1 1 1}
      - {series: 'sluice_lane_full{instance="ill"}', values: 1+0x70}
      - {series: 'sluice_subscriber_room_used_ratio{instance="well"}', values: 0.4+0x70}
      - {series: 'sluice_subscriber_room_used_ratio{instance="ill",job="filling"}', values: 0.6+0x70}
      - {series: 'sluice_subscriber_room_used_ratio{instance="ill",job="full"}', values: 1+0x70}
      - {series: 'sluice_subscriber_abandoned_sessions_total{instance="ill"}', values: 0+1x70}
      - {series: 'sluice_ingress_shed_messages_total{instance="ill"}', values: 0+1x70}
      # Room also shrinks while an embedded log grows to its limit, with no backlog.
      - {series: 'sluice_buffer_room_bytes{instance="well"}', values: 1000-10x70}
      - {series: 'sluice_buffer_room_bytes{instance="ill"}', values: 1000-10x70}
      - {series: 'sluice_buffer_sync_duration_seconds_bucket{instance="well",le="0.25"}', values: 0+99x70}
      - {series: 'sluice_buffer_sync_duration_seconds_bucket{instance="well",le="1"}', values: 0+100x70}
      - {series: 'sluice_buffer_sync_duration_seconds_bucket{instance="well",le="+Inf"}', values: 0+100x70}
      - {series: 'sluice_buffer_sync_duration_seconds_bucket{instance="ill",le="0.25"}', values: 0+10x70}
      - {series: 'sluice_buffer_sync_duration_seconds_bucket{instance="ill",le="1"}', values: 0+100x70}
      - {series: 'sluice_buffer_sync_duration_seconds_bucket{instance="ill",le="+Inf"}', values: 0+100x70}
      # A short outage, and then a short pause.
      - {series: 'sluice_egress_connected{instance="well",egress="core"}', values: 1+0x30 0+0x39}
      - {series: 'sluice_egress_paused{instance="well",egress="core"}', values: 0+0x35 1+0x34}
      - {series: 'sluice_egress_oldest_message_age_seconds{instance="well",egress="core"}', values: 0+0x70}
      - {series: 'sluice_egress_connected{instance="ill",egress="down"}', values: 0+0x70}
      - {series: 'sluice_egress_paused{instance="ill",egress="forgotten"}', values: 1+0x70}
      - {series: 'sluice_egress_connected{instance="ill",egress="slow"}', values: 1+0x70}
      - {series: 'sluice_egress_oldest_message_age_seconds{instance="ill",egress="slow"}', values: 3000+60x70}
      - {series: 'sluice_ingress_source_down{instance="well"}', values: 0+0x64 1+0x5}
      - {series: 'sluice_ingress_source_down{instance="ill"}', values: 1+0x70}
      - {series: 'sluice_egress_parked_messages{instance="ill"}', values: 2+0x70}
      - {series: 'sluice_egress_dead_letters{instance="ill"}', values: 1+0x70}
      - {series: 'sluice_lane_dropped_messages_total{instance="well"}', values: 9+0x70}
      - {series: 'sluice_lane_dropped_messages_total{instance="ill"}', values: 0+1x70}
      - {series: 'sluice_ingress_dropped_datagrams_total{instance="ill"}', values: 0+1x70}
      - {series: 'sluice_certificate_remaining_seconds{instance="well"}', values: 9000000+0x70}
      - {series: 'sluice_certificate_remaining_seconds{instance="ill",file="soon.pem"}', values: 900000+0x70}
      - {series: 'sluice_certificate_remaining_seconds{instance="ill",file="past.pem"}', values: -60+0x70}
      - {series: 'sluice_config_last_reload_successful{instance="well"}', values: 1+0x70}
      - {series: 'sluice_config_last_reload_successful{instance="ill"}', values: 0+0x70}
      # One site has failed over to the other hub.
      - {series: 'sluice_edge_connected{instance="well",edge="moved"}', values: 0+0x70}
      - {series: 'sluice_edge_connected{instance="ill",edge="moved"}', values: 1+0x70}
      - {series: 'sluice_edge_connected{instance="ill",edge="gone"}', values: 0+0x70}
      - {series: 'sluice_fleet_site_findings{instance="well",edge="moved",level="fault"}', values: 0+0x60 1+0x9}
      - {series: 'sluice_fleet_site_findings{instance="ill",edge="paused",level="fault"}', values: 1+0x70}
    promql_expr_test:
      - expr: count(count_over_time(ALERTS{alertstate="firing",instance!="ill"}[70m]))
        eval_time: 70m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="SluiceDown"}', value: 1}
          - {labels: '{alertname="SluiceDiskFailed"}', value: 1}
          - {labels: '{alertname="SluiceDiskFull"}', value: 1}
          - {labels: '{alertname="SluiceLaneFull"}', value: 1}
          - {labels: '{alertname="SluiceBufferFilling"}', value: 1}
          - {labels: '{alertname="SluiceDiskSlow"}', value: 1}
          - {labels: '{alertname="SluiceBufferDamaged"}', value: 1}
          - {labels: '{alertname="SluiceEgressDown"}', value: 1}
          - {labels: '{alertname="SluiceSourceDown"}', value: 1}
          - {labels: '{alertname="SluiceEgressBehind"}', value: 1}
          - {labels: '{alertname="SluiceEgressPaused"}', value: 1}
          - {labels: '{alertname="SluiceMessagesParked"}', value: 1}
          - {labels: '{alertname="SluiceDeadLetters"}', value: 1}
          - {labels: '{alertname="SluiceSubscribersFull"}', value: 1}
          - {labels: '{alertname="SluiceSubscribersFilling"}', value: 1}
          - {labels: '{alertname="SluiceMessagesShed"}', value: 1}
          - {labels: '{alertname="SluiceSessionsAbandoned"}', value: 1}
          - {labels: '{alertname="SluiceLaneDropping"}', value: 1}
          - {labels: '{alertname="SluiceDatagramsDropped"}', value: 1}
          - {labels: '{alertname="SluiceCertificateExpiring"}', value: 1}
          - {labels: '{alertname="SluiceCertificateExpired"}', value: 1}
          - {labels: '{alertname="SluiceReloadFailed"}', value: 1}
          - {labels: '{alertname="SluiceSiteOffline"}', value: 1}
          - {labels: '{alertname="SluiceSiteNeedsAttention"}', value: 1}
    alert_rule_test:
      - alertname: SluiceEgressDown
        eval_time: 9m
        exp_alerts: []
      - alertname: SluiceEgressDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: ill, egress: down}
            exp_annotations: {summary: ill cannot reach egress down., runbook: "docs/runbook.md#uplink-down"}
