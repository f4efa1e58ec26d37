# Example alert rules for Prometheus. They expect each replica to be a target of the job `lostwax`.
groups:
  - name: lostwax
    rules:
      - alert: LostwaxReplicaDown
        expr: up{job="lostwax"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Nodes that know no other replica stall."

      - alert: LostwaxServiceDown
        expr: absent(up{job="lostwax"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica answers. Guests on half-filled disks wait until one does.

      - alert: LostwaxStoreDown
        expr: lostwax_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store. Its log has the cause."

      - alert: LostwaxStoreErrors
        expr: sum by (instance) (increase(lostwax_fleet_store_errors_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot keep deployment records up to date. See its log."

      - alert: LostwaxStoreDamaged
        expr: increase(lostwax_store_damaged_reads_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} read a damaged chunk. Run `verify`, and import again."

      - alert: LostwaxRestarting
        expr: changes(process_start_time_seconds{job="lostwax"}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. See its log."

      # Every replica counts every deployment, hence `max` and not `sum`.
      - alert: LostwaxNodesStarved
        expr: max(lostwax_deployments_stalled{cause="service"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Nodes report that they get no chunks. Check the store, and run `verify`.

      - alert: LostwaxDeploymentsStalled
        expr: max by (cause) (lostwax_deployments_stalled) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Deployments wait for the {{ $labels.cause }}. List those that are streaming."

      - alert: LostwaxDeploymentsFailed
        expr: max(lostwax_deployments_failed) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Hypervisors stopped or were refused. Their deployments' `error` says why.

      - alert: LostwaxChunksUnreadable
        expr: increase(lostwax_udp_read_errors_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read chunks for nodes. See its log, and run `verify`."

      - alert: LostwaxExportsUnreadable
        expr: increase(lostwax_export_read_errors_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read chunks for NBD or AoE. Run `verify`."

      - alert: LostwaxOverloaded
        expr: sum by (instance) (rate(lostwax_udp_dropped_requests_total{reason="full"}[5m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops requests, so copies slow down. Add a replica."

      - alert: LostwaxGuestReadsSlow
        expr: histogram_quantile(0.99, rate(lostwax_udp_demand_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Guests wait long for {{ $labels.instance }}. Check its store and its caches."

      - alert: LostwaxApiFailing
        expr: sum by (instance) (increase(lostwax_http_requests_total{outcome="failed"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answers calls with 5xx. See its log."

      - alert: LostwaxCallsDenied
        expr: sum by (instance) (increase(lostwax_http_requests_total{outcome="denied"}[10m])) > 20
        labels: {severity: warning}
        annotations:
          summary: "A caller of {{ $labels.instance }} has a wrong or withdrawn token."

      - alert: LostwaxReloadFailed
        expr: lostwax_http_reload_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} kept its old tokens or certificate. See its log."

      # Raise this with --memory-cache.
      - alert: LostwaxMemoryHigh
        expr: process_resident_memory_bytes{job="lostwax"} > 2 * 1024 ^ 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds more than 2 GiB."

      - alert: LostwaxFilesRunningOut
        expr: process_open_fds{job="lostwax"} > 0.8 * process_max_fds{job="lostwax"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit of open files. Raise LimitNOFILE."
