# For the Prometheus Operator. Prometheus scrapes a pod whether or not it is ready, which CSIResizerNotReady needs.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: csi-resizer
  namespace: kube-system
spec:
  # The pods of deploy/base.
  selector:
    matchLabels:
      app.kubernetes.io/name: csi-controller
  podMetricsEndpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ebs-csi-resizer
  namespace: kube-system
spec:
  # The pods of the aws-ebs-csi-driver chart, with controller.enableMetrics=true.
  selector:
    matchLabels:
      app: ebs-csi-controller
  podMetricsEndpoints:
    - port: metrics-resizer
