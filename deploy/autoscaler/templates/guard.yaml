{{- $group := "admissionregistration.k8s.io" }}
{{- $files := list }}
{{- $mutating := "" }}
{{- if include "csi-resizer-autoscaler.hasPolicies" . }}
  {{- range list "v1beta1" "v1" }}
    {{- if $.Capabilities.APIVersions.Has (printf "%s/%s/MutatingAdmissionPolicy" $group .) }}
      {{- $mutating = printf "%s/%s" $group . }}
    {{- end }}
  {{- end }}
  {{- $files = empty $mutating | ternary (list "validating") (list "validating" "mutating") }}
{{- end }}
{{- range $file := $files }}
{{- range $.Files.Get (printf "guard/%s.yaml" $file) | splitList "\n---\n" }}
  {{- $object := fromYaml . }}
  {{- /* The command line's copy has the plain names, so both can be installed. */}}
  {{- $name := print (include "csi-resizer-autoscaler.name" $) (trimPrefix "csi-resizer" $object.metadata.name) }}
  {{- $_ := set $object "metadata" (dict "name" $name "labels" (include "csi-resizer-autoscaler.labels" $ | fromYaml)) }}
  {{- if hasPrefix "Mutating" $object.kind }}
    {{- $_ := set $object "apiVersion" $mutating }}
  {{- end }}
  {{- if hasSuffix "Binding" $object.kind }}
    {{- $_ := set $object.spec "policyName" $name }}
    {{- with $.Values.watchNamespace }}
      {{- $_ := set $object.spec "matchResources" (dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" .))) }}
    {{- end }}
  {{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
