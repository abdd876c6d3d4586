{{- /* The right to patch pods is large, so it comes only with the policy that limits it. */}}
{{- if include "csi-resizer-autoscaler.hasPolicies" . }}
{{- $name := include "csi-resizer-autoscaler.name" . }}
{{- $labels := include "csi-resizer-autoscaler.labels" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-wake-only
  labels:
    {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: the-autoscaler
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - {name: new, expression: dyn(object.metadata)}
    - {name: old, expression: dyn(oldObject.metadata)}
    - {name: newNotes, expression: "dyn(object.metadata.?annotations.orValue({}))"}
    - {name: oldNotes, expression: "dyn(oldObject.metadata.?annotations.orValue({}))"}
  validations:
    # The autoscaler knows this message, and wakes no kubelet unless a dry run gets it.
    - message: csi-resizer may only set the annotation csi-resizer/nudged-at on a pod
      reason: Forbidden
      expression: >-
        object.spec == oldObject.spec &&
        [variables.new, variables.old].all(it, it.all(field,
          field in ['annotations', 'managedFields'] || variables.new[?field] == variables.old[?field])) &&
        [variables.newNotes, variables.oldNotes].all(it, it.all(key,
          key == 'csi-resizer/nudged-at' || variables.newNotes[?key] == variables.oldNotes[?key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-wake-only
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: {{ $name }}-wake-only
  validationActions: [Deny]
{{- end }}
