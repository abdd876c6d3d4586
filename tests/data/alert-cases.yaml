# For `promtool test rules`. Each alert has a series that fires it, and near misses that must not.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'leader_election_master_status{name="external-resizer-well", instance="a"}', values: 1x4 0x30}
      - {series: 'leader_election_master_status{name="external-resizer-well", instance="b"}', values: 0x6 1x30}
      - {series: 'leader_election_master_status{name="external-resizer-none", instance="a"}', values: 1x4 0x30}
      - {series: 'leader_election_master_status{name="external-resizer-gone", instance="a"}', values: 1x4 stale}
      - {series: 'leader_election_master_status{name="kube-scheduler"}', values: 0x30}
    alert_rule_test:
      - {alertname: CSIResizerNoLeader, eval_time: 8m, exp_alerts: []}
      - alertname: CSIResizerNoLeader
        eval_time: 12m
        exp_alerts:
          - exp_labels: {name: external-resizer-none, severity: critical}
            exp_annotations:
              summary: No resizer holds the Lease external-resizer-none, so no volume is being resized.
              runbook_url: docs/troubleshooting.md#csiresizernoleader
          - exp_labels: {name: external-resizer-gone, severity: critical}
            exp_annotations:
              summary: No resizer holds the Lease external-resizer-gone, so no volume is being resized.
              runbook_url: docs/troubleshooting.md#csiresizernoleader

  - interval: 1m
    input_series:
      - {series: 'csi_resizer_oldest_claim_age_seconds{driver_name="d", operation="expand", state="Retrying"}', values: 0+60x60}
      - {series: 'csi_resizer_oldest_claim_age_seconds{driver_name="d", operation="expand", state="NodePending"}', values: 0+60x60}
      - {series: 'csi_resizer_oldest_claim_age_seconds{driver_name="d", operation="expand", state="Infeasible"}', values: 0+60x60}
    alert_rule_test:
      - {alertname: CSIResizerClaimStuck, eval_time: 30m, exp_alerts: []}
      - alertname: CSIResizerClaimStuck
        eval_time: 40m
        exp_alerts:
          - exp_labels: {driver_name: d, operation: expand, state: Retrying, severity: warning}
            exp_annotations:
              summary: A claim of d is stuck in the state Retrying.
              runbook_url: docs/troubleshooting.md#csiresizerclaimstuck

  - interval: 1m
    input_series:
      - {series: 'csi_resizer_claims{driver_name="d", operation="expand", state="Infeasible"}', values: 1x10 0x10}
      - {series: 'csi_resizer_claims{driver_name="d", operation="modify", state="InProgress"}', values: 1x20}
    alert_rule_test:
      - {alertname: CSIResizerInfeasible, eval_time: 12m, exp_alerts: []}
      - alertname: CSIResizerInfeasible
        eval_time: 6m
        exp_alerts:
          - exp_labels: {driver_name: d, operation: expand, severity: warning}
            exp_annotations:
              summary: A claim asks d for something that it cannot do.
              runbook_url: docs/troubleshooting.md#csiresizerinfeasible

  - interval: 1m
    input_series:
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d", method_name="/csi.v1.Controller/ControllerExpandVolume", grpc_status_code="Internal"}'
        values: 0+1x40
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d", method_name="/csi.v1.Controller/ControllerExpandVolume", grpc_status_code="Aborted"}'
        values: 0 1x40
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d", method_name="/csi.v1.Controller/ControllerExpandVolume", grpc_status_code="OutOfRange"}'
        values: 0+1x40
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d", method_name="/csi.v1.Controller/CreateVolume", grpc_status_code="Unknown"}'
        values: 0+1x40
    alert_rule_test:
      - {alertname: CSIResizerDriverErrors, eval_time: 15m, exp_alerts: []}
      - alertname: CSIResizerDriverErrors
        eval_time: 22m
        exp_alerts:
          - exp_labels: {driver_name: d, grpc_status_code: Internal, severity: warning}
            exp_annotations:
              summary: The driver d keeps failing with Internal.
              runbook_url: docs/troubleshooting.md#csiresizerdrivererrors
