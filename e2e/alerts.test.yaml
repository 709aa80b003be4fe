# For `promtool test rules`: each alert is silent for a healthy recorder, and fires for a sick one.
rule_files: [../charts/recorder/files/alerts.yaml]
tests:
  - name: healthy
    interval: 1m
    input_series:
      - {series: nemo_k8s_ready, values: 1x180}
      - {series: nemo_k8s_behind_seconds, values: 0x60 500 0x119}
      - {series: nemo_k8s_volume_full, values: 0x180}
      - {series: nemo_k8s_volume_free_bytes, values: 5e10x180}
      - {series: nemo_k8s_gaps_total, values: 3x180}
      - {series: nemo_k8s_notifications_pending, values: 0x60 1x5 0x114}
      - {series: nemo_k8s_idle_gpus, values: 8x60 0x119}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[3h])', eval_time: 3h, exp_samples: []}
  - name: sick
    interval: 1m
    input_series:
      - {series: nemo_k8s_ready, values: 0x180}
      - {series: nemo_k8s_behind_seconds, values: 0+60x180}
      - {series: nemo_k8s_volume_full, values: 1x180}
      - {series: nemo_k8s_volume_free_bytes, values: 1e6x180}
      - {series: nemo_k8s_gaps_total, values: 0x170 1x9}
      - {series: nemo_k8s_notifications_pending, values: 1x180}
      - {series: nemo_k8s_idle_gpus, values: 8x180}
    promql_expr_test:
      - expr: 'count(ALERTS{alertstate="firing"})'
        eval_time: 3h
        exp_samples: [{labels: "{}", value: 7}]
