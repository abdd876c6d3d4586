# Prometheus rules. Each runbook_url is relative to the repository; prefix it with wherever you host that.
# Each takes a maximum, so that a second scrape, or a dry run beside the leader, raises no second alert.
groups:
  - name: csi-resizer-autoscaler
    rules:
      - alert: CSIResizerAutoscalerCannotGrow
        # A scrape without honor_labels moves the claim's namespace to exported_namespace.
        expr: |
          max by (namespace, persistentvolumeclaim, cause) (
            label_replace(csi_resizer_autoscaler_cannot_grow{cause!="CrashLoop"}, "namespace", "$1", "exported_namespace", "(.+)")
          ) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The PVC {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} is full, or soon will be, and cannot grow. The cause is {{ $labels.cause }}.
          runbook_url: docs/autoscaler.md#when-it-cannot-grow

      - alert: CSIResizerAutoscalerCrashLoop
        # It stays on through the short runs between two crashes.
        expr: |
          max by (namespace, persistentvolumeclaim, crashing_pod) (
            label_replace(max_over_time(csi_resizer_autoscaler_crash_looping[3m]), "namespace", "$1", "exported_namespace", "(.+)")
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: >-
            Pod {{ $labels.crashing_pod }} keeps crashing, and its PVC {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} may be full.
            If its log says so, run: csi-resizer resize {{ $labels.persistentvolumeclaim }} -n {{ $labels.namespace }} --by 50% --wait
          runbook_url: docs/autoscaler.md#crash-loops

      - alert: CSIResizerAutoscalerRefused
        # The autoscaler has already tried for 30 s.
        expr: |
          max by (namespace, persistentvolumeclaim) (
            label_replace(
              csi_resizer_autoscaler_cannot_grow{cause="Refused"} or csi_resizer_autoscaler_blocked{cause="Refused"},
              "namespace", "$1", "exported_namespace", "(.+)"
            )
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: The API server refuses to grow the PVC {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }}. The PVC's events say why.
          runbook_url: docs/autoscaler.md#when-it-cannot-grow

      - alert: CSIResizerAutoscalerBlocked
        expr: |
          max by (namespace, persistentvolumeclaim, cause) (
            label_replace(csi_resizer_autoscaler_blocked{cause!="Refused"}, "namespace", "$1", "exported_namespace", "(.+)")
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The PVC {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} still has room, but cannot grow as its annotations ask. The cause is {{ $labels.cause }}.
          runbook_url: docs/autoscaler.md#when-it-cannot-grow

      - alert: CSIResizerAutoscalerNearCeiling
        expr: |
          min by (namespace, persistentvolumeclaim) (
            label_replace(csi_resizer_autoscaler_ceiling_seconds, "namespace", "$1", "exported_namespace", "(.+)")
          ) < 86400
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The PVC {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} will need more than its csi-resizer/max-size within a day.
          runbook_url: docs/autoscaler.md#when-it-cannot-grow

      - alert: CSIResizerAutoscalerNoFigures
        # Long enough for a node to restart.
        expr: max(csi_resizer_autoscaler_claims{state="NoFigures"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The autoscaler has no volume stats for some PVCs, so they can fill unseen.
          runbook_url: docs/autoscaler.md#when-it-cannot-grow

      - alert: CSIResizerAutoscalerInvalidAnnotation
        expr: max(csi_resizer_autoscaler_claims{state="InvalidAnnotation"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Some PVCs will not grow, because a csi-resizer annotation has a bad value.
          runbook_url: docs/autoscaler.md#when-it-cannot-grow

      - alert: CSIResizerAutoscalerNoLeader
        # With --namespace=NS the Lease is csi-resizer-autoscaler-NS, and a dry run has none. The chart sees to both.
        expr: |
          max by (name) (leader_election_master_status{name="csi-resizer-autoscaler"}) == 0
          or absent(leader_election_master_status{name="csi-resizer-autoscaler"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No autoscaler reports that it holds the Lease {{ $labels.name }}, so PVCs can fill unseen.
          runbook_url: docs/autoscaler.md#when-it-cannot-grow

      - alert: CSIResizerAutoscalerNotReady
        # The sidecar has the same gauge, but counts no steps.
        expr: |
          max by (instance, namespace, pod) (csi_resizer_ready) == 0
          and on (instance) csi_resizer_autoscaler_steps_total
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The autoscaler at {{ $labels.instance }} cannot work. Its /readyz and its log say why.
          runbook_url: docs/autoscaler.md#when-it-cannot-grow
