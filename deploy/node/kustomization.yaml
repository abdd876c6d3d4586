# Point the image `csi-resizer` at your registry in an overlay. See docs/switching.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - daemonset.yaml
