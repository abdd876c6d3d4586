# Values for the aws-ebs-csi-driver Helm chart. Only the image has to change.
sidecars:
  resizer:
    image:
      # Where you pushed it.
      repository: csi-resizer
      tag: "0.5.0"
