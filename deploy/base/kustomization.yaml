apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - controller.yaml
# Point both at your registry, here or in an overlay.
images:
  - name: csi-resizer
    newTag: 0.1.0
  - name: csi-driver
    newName: aws-ebs-csi-driver
    newTag: v1.64.0
