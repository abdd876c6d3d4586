# Prometheus rules. Each runbook_url is relative to the repository; prefix it with wherever you host that.
groups:
  - name: csi-resizer
    rules:
      - alert: CSIResizerNoLeader
        # The second half fires when every replica has vanished, for an hour after the last was seen.
        expr: |
          max by (name) (leader_election_master_status{name=~"external-resizer-.*"}) == 0
          or (
            0 * max by (name) (max_over_time(leader_election_master_status{name=~"external-resizer-.*"}[1h]))
            unless max by (name) (leader_election_master_status)
          )
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No resizer holds the Lease {{ $labels.name }}, so no volume is being resized.
          runbook_url: docs/troubleshooting.md#csiresizernoleader

      - alert: CSIResizerClaimStuck
        # A claim that waits for the node may just have no pod, so it gets a day.
        expr: |
          max by (driver_name, operation, state) (
            csi_resizer_oldest_claim_age_seconds{state!~"NodePending|Infeasible|NodeInfeasible"} > 1800
            or csi_resizer_oldest_claim_age_seconds{state="NodePending"} > 86400
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A claim of {{ $labels.driver_name }} is stuck in the state {{ $labels.state }}.
          runbook_url: docs/troubleshooting.md#csiresizerclaimstuck

      - alert: CSIResizerInfeasible
        expr: sum by (driver_name, operation) (csi_resizer_claims{state=~"Infeasible|NodeInfeasible"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A claim asks {{ $labels.driver_name }} for something that it cannot do.
          runbook_url: docs/troubleshooting.md#csiresizerinfeasible

      - alert: CSIResizerDriverErrors
        # Infeasible requests and volumes in use are the user's to mend, and have the alerts above.
        expr: |
          sum by (driver_name, grpc_status_code) (increase(csi_sidecar_operations_seconds_count{
            method_name=~".*/Controller(Expand|Modify)Volume",
            grpc_status_code!~"OK|InvalidArgument|OutOfRange|NotFound|FailedPrecondition"
          }[15m])) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: The driver {{ $labels.driver_name }} keeps failing with {{ $labels.grpc_status_code }}.
          runbook_url: docs/troubleshooting.md#csiresizerdrivererrors
