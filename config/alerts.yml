# Prometheus rules. Scrape /metrics of every node, as the job "ringkv".
groups:
  - name: ringkv
    rules:
      - alert: RingkvNodeDown
        expr: max(ringkv_members_down) > 0 or up{job="ringkv"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A node is down. Start it or remove it: tombstones wait for it."}
      - alert: RingkvNoQuorum
        expr: max(ringkv_partitions_without_majority) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} partitions have lost most of their replicas, and refuse requests."}
      - alert: RingkvShortOfReplicas
        expr: max(ringkv_partitions_short_of_replicas) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} partitions have fewer live replicas than they should."}
      - alert: RingkvRequestsFail
        expr: >
          sum by (instance) (rate(ringkv_request_errors_total{code=~"unavailable|overloaded|deadline_passed|internal"}[5m]))
          > 0.01 * sum by (instance) (rate(ringkv_request_duration_seconds_count[5m]))
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "More than 1% of requests fail on {{ $labels.instance }}."}
      - alert: RingkvSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(ringkv_request_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "1% of requests take over 250 ms on {{ $labels.instance }}."}
      - alert: RingkvDiskLow
        expr: ringkv_disk_free_bytes / ringkv_disk_size_bytes < 0.2
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The disk of {{ $labels.instance }} is four fifths full."}
      - alert: RingkvDiskFull
        expr: ringkv_disk_full == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} refuses puts for want of space."}
      - alert: RingkvQuarantined
        expr: ringkv_partitions_quarantined > 0
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has yet to rebuild what it quarantined. `ringkv status` says if that needs `ringkv node recover`."}
      - alert: RingkvRepairStalled
        expr: ringkv_comparison_age_seconds > 900 and on () max(ringkv_members_down) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has not run anti-entropy with a peer for 15 minutes."}
      - alert: RingkvRegionBehind
        expr: max by (region) (ringkv_region_behind_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Region {{ $labels.region }} lacks writes that are {{ $value | humanizeDuration }} old."}
      - alert: RingkvChangeStuck
        expr: min(ringkv_settled) == 0
        for: 6h
        labels: {severity: warning}
        annotations: {summary: "A ring change does not end. `ringkv status` says what it waits for."}
      - alert: RingkvClockSkew
        expr: ringkv_clock_skew_seconds > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} off. Set it right before a second one goes wrong."}
      - alert: RingkvTimeUnknown
        expr: ringkv_time_known == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} finds no clock that confirms its own, and refuses what depends on the time."}
