# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a replica that is well, and then loses its store and dies
    interval: 1m
    input_series:
      - series: up{job="lostwax", instance="a"}
        values: 1x10 0x10
      - series: lostwax_store_up{job="lostwax", instance="a"}
        values: 1x5 0x4 stale
      - series: lostwax_http_requests_total{job="lostwax", instance="a", outcome="failed"}
        values: 0x5 1x4 stale
      - series: lostwax_deployments_stalled{job="lostwax", instance="a", cause="service"}
        values: 0x5 3x4 stale
    promql_expr_test:
      - expr: ALERTS
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="LostwaxStoreDown"}', value: 1}
          - {labels: '{alertname="LostwaxApiFailing"}', value: 1}
          - {labels: '{alertname="LostwaxNodesStarved"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="LostwaxReplicaDown"}', value: 1}
          - {labels: '{alertname="LostwaxServiceDown"}', value: 1}
