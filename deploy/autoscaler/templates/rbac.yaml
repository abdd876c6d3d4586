{{- $name := include "csi-resizer-autoscaler.name" . }}
{{- $rules := .Files.Get "rules.yaml" | fromYaml }}
{{- $watched := .Values.watchNamespace }}

{{- $roles := list (dict "name" "cluster" "rules" $rules.cluster) }}
{{- $reader := print $name "-kubelet" }}
{{- $roles = append $roles (dict "name" "kubelets" "account" $reader "rules" $rules.kubelets) }}
{{- range $rules.token }}
  {{- $_ := set . "resourceNames" (list $reader) }}
{{- end }}
{{- $roles = append $roles (dict "name" "token" "namespace" .Release.Namespace "rules" $rules.token) }}
{{- if .Values.dryRun }}
  {{- $roles = append $roles (dict "name" "claims" "namespace" $watched "rules" $rules.namespaced) }}
{{- else }}
  {{- $claims := concat $rules.namespaced $rules.writes $rules.events }}
  {{- if include "csi-resizer-autoscaler.hasPolicies" . }}
    {{- $claims = concat $claims $rules.wake }}
  {{- end }}
  {{- $roles = append $roles (dict "name" "claims" "namespace" $watched "rules" $claims) }}
  {{- if $watched }}
    {{- $roles = append $roles (dict "name" "events" "namespace" "default" "rules" $rules.events) }}
  {{- end }}
  {{- range $rules.lease }}
    {{- if not (has "create" .verbs) }}
      {{- $_ := set . "resourceNames" (list (include "csi-resizer-autoscaler.lease" $)) }}
    {{- end }}
  {{- end }}
  {{- $roles = append $roles (dict "name" "lease" "namespace" .Release.Namespace "rules" $rules.lease) }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
{{ include "csi-resizer-autoscaler.metadata" (list . dict) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $reader }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "csi-resizer-autoscaler.labels" . | nindent 4 }}
{{- range $roles }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" (print $name ":" .name) "labels" (include "csi-resizer-autoscaler.labels" $ | fromYaml) }}
{{- with .namespace }}
  {{- $_ := set $metadata "namespace" . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $metadata.name }}
subjects:
  - kind: ServiceAccount
    name: {{ .account | default $name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
