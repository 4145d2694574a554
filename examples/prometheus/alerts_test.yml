# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 5m

tests:
  - name: only a measured fail pages, and it carries the finding
    interval: 5m
    input_series:
      - {series: 'linkprobe_verdict{instance="bad", origin="measured", verdict="fail"}', values: 1 0}
      - {series: 'linkprobe_summary_info{instance="bad", origin="measured", summary="gpu1 is slow"}', values: 1 stale}
      - {series: 'linkprobe_verdict{instance="good", origin="measured", verdict="fail"}', values: 0 0}
      - {series: 'linkprobe_verdict{instance="good", origin="measured", verdict="pass"}', values: 1 1}
      - {series: 'linkprobe_summary_info{instance="good", origin="measured", summary="no fault"}', values: 1 1}
      - {series: 'linkprobe_verdict{instance="trial", origin="simulated", verdict="fail"}', values: 1 1}
      - {series: 'linkprobe_summary_info{instance="trial", origin="simulated", summary="gpu1 is slow"}', values: 1 1}
    alert_rule_test:
      - alertname: LinkprobeNodeFails
        eval_time: 0m
        exp_alerts:
          - exp_labels: {instance: bad, origin: measured, summary: gpu1 is slow, severity: page}
            exp_annotations: {summary: "bad: gpu1 is slow"}
      - {alertname: LinkprobeNodeFails, eval_time: 5m, exp_alerts: []}

  - name: an inconclusive verdict counts once it lasts, with no finding
    interval: 5m
    input_series:
      - {series: 'linkprobe_verdict{instance="stuck", origin="measured", verdict="inconclusive"}', values: 1x6}
      - {series: 'linkprobe_verdict{instance="once", origin="measured", verdict="inconclusive"}', values: 0x5 1}
      - {series: 'linkprobe_verdict{instance="trial", origin="simulated", verdict="inconclusive"}', values: 1x6}
    alert_rule_test:
      - alertname: LinkprobeNodeInconclusive
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: stuck, severity: ticket}
            exp_annotations: {summary: stuck cannot be judged; linkprobe_summary_info says why}

  - name: a file that is not replaced grows stale
    interval: 1h
    input_series:
      - {series: 'linkprobe_capture_start_time_seconds{instance="old", origin="measured"}', values: 0x2}
      - {series: 'linkprobe_capture_start_time_seconds{instance="new", origin="measured"}', values: 0+3600x2}
      - {series: 'linkprobe_capture_start_time_seconds{instance="trial", origin="simulated"}', values: 0x2}
      - {series: 'linkprobe_fleet_node_capture_start_time_seconds{node="old", origin="measured"}', values: 0x72}
      - {series: 'linkprobe_fleet_node_capture_start_time_seconds{node="new", origin="measured"}', values: 172800x72}
      - {series: 'linkprobe_fleet_node_capture_start_time_seconds{node="trial", origin="simulated"}', values: 0x72}
    alert_rule_test:
      - alertname: LinkprobeNodeStale
        eval_time: 2h
        exp_alerts:
          - exp_labels: {instance: old, origin: measured, severity: ticket}
            exp_annotations: {summary: old was last checked 2h 0m 0s ago}
      - alertname: LinkprobeFleetNodeStale
        eval_time: 3d
        exp_alerts:
          - exp_labels: {node: old, origin: measured, severity: ticket}
            exp_annotations: {summary: old was last captured 3d 0h 0m 0s ago}

  - name: a fleet names its failing and missing nodes
    interval: 5m
    input_series:
      - {series: 'linkprobe_fleet_node_verdict{node="good", origin="measured", verdict="pass"}', values: "1"}
      - {series: 'linkprobe_fleet_node_verdict{node="bad", origin="measured", verdict="fail"}', values: "1"}
      - {series: 'linkprobe_fleet_node_verdict{node="gone", origin="measured", verdict="missing"}', values: "1"}
      - {series: 'linkprobe_fleet_node_verdict{node="trial", origin="simulated", verdict="fail"}', values: "1"}
    alert_rule_test:
      - alertname: LinkprobeFleetNodeNotPassing
        eval_time: 0m
        exp_alerts:
          - exp_labels: {node: bad, origin: measured, verdict: fail, severity: ticket}
            exp_annotations: {summary: "bad: fail"}
          - exp_labels: {node: gone, origin: measured, verdict: missing, severity: ticket}
            exp_annotations: {summary: "gone: missing"}

  - name: a blamed GPU joins dcgm-exporter's series, whose gpu label may differ
    interval: 5m
    input_series:
      - {series: 'linkprobe_rule_alerts{instance="a", origin="measured", severity="warning", gpu="gpu1"}', values: "1"}
      - {series: 'linkprobe_rule_alerts{instance="a", origin="measured", severity="note", gpu="gpu0"}', values: "1"}
      - {series: 'linkprobe_gpu_uuid_info{instance="a", origin="measured", gpu="gpu0", UUID="GPU-a0"}', values: "1"}
      - {series: 'linkprobe_gpu_uuid_info{instance="a", origin="measured", gpu="gpu1", UUID="GPU-a1"}', values: "1"}
      - {series: 'linkprobe_gpu_uuid_info{instance="b", origin="measured", gpu="gpu1", UUID="GPU-b1"}', values: "1"}
      - {series: 'DCGM_FI_DEV_GPU_TEMP{gpu="1", UUID="GPU-a0"}', values: "40"}
      - {series: 'DCGM_FI_DEV_GPU_TEMP{gpu="0", UUID="GPU-a1"}', values: "88"}
      - {series: 'DCGM_FI_DEV_GPU_TEMP{gpu="1", UUID="GPU-b1"}', values: "41"}
    promql_expr_test:
      - expr: DCGM_FI_DEV_GPU_TEMP and on (UUID) uuid:linkprobe_faults:sum
        eval_time: 0m
        exp_samples:
          - {labels: 'DCGM_FI_DEV_GPU_TEMP{gpu="0", UUID="GPU-a1"}', value: 88}
