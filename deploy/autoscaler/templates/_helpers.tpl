{{- define "csi-resizer-autoscaler.lease" -}}
csi-resizer-autoscaler{{ with .Values.watchNamespace }}-{{ . }}{{ end }}
{{- end }}

{{/*
Objects are named for the work and not for the release, so Helm refuses a second release that would do the same
work. In another namespace it would have a Lease of its own, and both would lead.
*/}}
{{- define "csi-resizer-autoscaler.name" -}}
{{ include "csi-resizer-autoscaler.lease" . }}{{ if .Values.dryRun }}-dry-run{{ end }}
{{- end }}

{{- define "csi-resizer-autoscaler.selector" -}}
app.kubernetes.io/name: csi-resizer-autoscaler
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "csi-resizer-autoscaler.labels" -}}
{{ include "csi-resizer-autoscaler.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object in the release's namespace. Takes the root, and more labels. */}}
{{- define "csi-resizer-autoscaler.metadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ include "csi-resizer-autoscaler.name" $root }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- merge (include "csi-resizer-autoscaler.labels" $root | fromYaml) (last . | default dict) | toYaml | nindent 4 }}
{{- end }}

{{/* Not empty if the release has admission policies. Values from an older release have no `guard`. */}}
{{- define "csi-resizer-autoscaler.hasPolicies" -}}
{{- if and (dig "enabled" true (.Values.guard | default dict)) (not .Values.dryRun) (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}true{{ end }}
{{- end }}
