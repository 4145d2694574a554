# Alerts on the files that `check --prometheus` and `fleet --prometheus` write. Only measured results raise one.
groups:
  - name: linkprobe
    rules:
      - alert: LinkprobeNodeFails
        expr: |
          linkprobe_summary_info
            and on (job, instance) linkprobe_verdict{origin="measured", verdict="fail"} == 1
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.summary }}"

      # Such a run may have no findings, and an error ends in this verdict too. The summary may change from
      # run to run, which as a label would restart the wait.
      - alert: LinkprobeNodeInconclusive
        expr: max by (job, instance) (linkprobe_verdict{origin="measured", verdict="inconclusive"}) == 1
        for: 30m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.instance }} cannot be judged; linkprobe_summary_info says why"

      # A file stays until it is replaced, so a check that no longer starts would pass for ever.
      # An hour suits a check every five minutes.
      - alert: LinkprobeNodeStale
        expr: time() - linkprobe_capture_start_time_seconds{origin="measured"} > 3600
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.instance }} was last checked {{ $value | humanizeDuration }} ago"

      # Each blamed GPU under its UUID, which joins dcgm-exporter's series.
      - record: uuid:linkprobe_faults:sum
        expr: |
          sum by (UUID) (
            linkprobe_rule_alerts{origin="measured", severity!="note"}
              * on (job, instance, gpu) group_left (UUID) linkprobe_gpu_uuid_info
          )

      - alert: LinkprobeFleetNodeNotPassing
        expr: linkprobe_fleet_node_verdict{origin="measured", verdict!="pass"} == 1
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.verdict }}"

      # Two days suit a capture every night.
      - alert: LinkprobeFleetNodeStale
        expr: time() - linkprobe_fleet_node_capture_start_time_seconds{origin="measured"} > 2 * 86400
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.node }} was last captured {{ $value | humanizeDuration }} ago"
