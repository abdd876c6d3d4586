# Values for the ceph-csi-drivers Helm chart. The operator reads images from a ConfigMap in its own
# namespace, so create that first, with the image that you pushed:
#   kubectl create configmap csi-images -n NAMESPACE --from-literal=resizer=csi-resizer:0.5.0
operatorConfig:
  driverSpecDefaults:
    imageSet:
      name: csi-images
