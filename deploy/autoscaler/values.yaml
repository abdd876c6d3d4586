image:
  # Required: where you pushed the csi-resizer image.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the others stand by.
replicas: 2
# How often each kubelet is asked for its volumes' stats.
interval: 1m
# Empty means every namespace. Name one, and the autoscaler may read and grow PVCs only there.
watchNamespace: ""
# Only logs what it would do. It gets one replica, and no permission to write.
dryRun: false
guard:
  # Installs the admission policies of docs/guard.md that the server supports, for the watched namespaces.
  # It also lets the autoscaler set one annotation on pods, which wakes kubelet after a step.
  # A dry run gets none of this.
  enabled: true

# By default a kubelet's certificate must be signed by the cluster's CA. Set at most one of
# pem, configMap and insecureTLS.
kubelet:
  certificateAuthority:
    # The certificates themselves, as with --set-file.
    pem: ""
    # Or a ConfigMap in the release's namespace, and its key.
    configMap: ""
    key: ca.crt
  # Verifies nothing, so whoever answers at a node's address can report any volume as full.
  insecureTLS: false

# Such as --v=2 or --logging-format=json.
extraArgs: []

resources:
  requests:
    cpu: 5m
    memory: 32Mi
  limits:
    memory: 192Mi
# The image names no user. Where the cluster assigns one, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations: []

# These two need the Prometheus Operator. Give them any labels that your Prometheus selects by.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Goes before each runbook_url, which is relative to the repository.
  runbookPrefix: ""
