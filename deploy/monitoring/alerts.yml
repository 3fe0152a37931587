# Prometheus's alert rules for plaitmq. They take each cluster to be one scrape job whose name begins with "plaitmq".
groups:
  - name: plaitmq-cluster
    rules:
      - alert: PlaitmqNodeDown
        expr: up{job=~"plaitmq.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          action: plaitmq doctor
      - alert: PlaitmqNoLeader
        expr: min by (job) (plaitmq_cluster_groups_leaderless) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} Raft groups have no leader, and their queues are stopped"
          action: plaitmq doctor
      - alert: PlaitmqNoSpareReplica
        expr: max by (job) (plaitmq_cluster_failures_tolerated) == 0 and max by (job) (plaitmq_cluster_nodes) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One more failure would stop the cluster
          action: plaitmq cluster status
      - alert: PlaitmqReplicasDiffer
        expr: max by (job) (plaitmq_cluster_groups_diverged) > 0
        labels: {severity: critical}
        annotations:
          summary: The replicas of a Raft group differ
          action: plaitmq doctor
      - alert: PlaitmqReplicaBehind
        expr: plaitmq_cluster_behind_entries > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A replica on {{ $labels.instance }} is {{ $value }} log entries behind"
          action: plaitmq cluster status
      - alert: PlaitmqClocksApart
        expr: max by (job) (plaitmq_cluster_clock_offset_seconds) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The nodes' clocks are {{ $value | humanizeDuration }} apart"
          action: plaitmq node list
      - alert: PlaitmqSendsSlow
        expr: histogram_quantile(0.99, sum by (job, protocol, le) (rate(plaitmq_send_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in a hundred {{ $labels.protocol }} sends takes over {{ $value | humanizeDuration }}"
          action: plaitmq doctor

  - name: plaitmq-certificates
    rules:
      - alert: PlaitmqCertificateExpires
        expr: plaitmq_tls_certificate_expiry_timestamp_seconds - time() < 21 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}"
          action: plaitmq doctor
      - alert: PlaitmqCertificateNotReloaded
        expr: plaitmq_tls_reload_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its new certificate"
          action: plaitmq doctor

  - name: plaitmq-disks
    rules:
      - alert: PlaitmqDiskFull
        expr: plaitmq_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is too full for sends"
          action: plaitmq disk
      - alert: PlaitmqDiskFilling
        expr: predict_linear(plaitmq_disk_room_bytes[1h], 6 * 3600) < 0 and plaitmq_disk_used_ratio > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within six hours"
          action: plaitmq disk
      - alert: PlaitmqGroupHoldsOldData
        expr: max by (job, group) (plaitmq_group_pinned_bytes) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} keeps {{ $value | humanize1024 }}B from being freed"
          action: plaitmq disk
      - alert: PlaitmqDamageFound
        expr: increase(plaitmq_damage_found_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has found damaged data"
          action: plaitmq doctor

  - name: plaitmq-messages
    rules:
      - alert: PlaitmqGroupBehind
        expr: max by (job, group) (plaitmq_group_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind"
          action: "plaitmq why {{ $labels.group }}"
      - alert: PlaitmqQueueBehind
        expr: max by (job, vhost, queue) (plaitmq_queue_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} is {{ $value | humanizeDuration }} behind"
          action: "plaitmq why {{ $labels.queue }} --vhost {{ $labels.vhost }}"
      - alert: PlaitmqUnreadMessagesDeleted
        expr: sum by (job) (increase(plaitmq_messages_deleted_unread_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages were deleted before a group had read them
          action: plaitmq group list
      - alert: PlaitmqDeadLetters
        expr: sum by (job, group) (plaitmq_group_dead_letters) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has {{ $value }} dead letters"
          action: "plaitmq dlq list {{ $labels.group }}"
      - alert: PlaitmqParkedMessages
        expr: sum by (job, vhost, queue) (plaitmq_queue_parked_messages) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages are parked in {{ $labels.queue }}"
          action: plaitmq doctor
      - alert: PlaitmqHalfMessagesParked
        expr: sum by (job) (plaitmq_half_parked) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} half messages have outlasted their checks"
          action: plaitmq txn list --parked
      - alert: PlaitmqTransactionOpen
        expr: max by (job) (plaitmq_kafka_transaction_oldest_seconds) > 120
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A Kafka transaction has been open for {{ $value | humanizeDuration }}, and holds up committed reads"
          action: plaitmq txn list --kind kafka
      - alert: PlaitmqTimersLate
        expr: histogram_quantile(0.99, sum by (job, le) (rate(plaitmq_timer_lateness_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in a hundred timers is over {{ $value | humanizeDuration }} late"
          action: plaitmq doctor
