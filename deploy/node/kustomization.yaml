apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - daemonset.yaml
# Point this at your registry, here or in an overlay.
images:
  - name: csi-resizer
    newTag: 0.1.0
