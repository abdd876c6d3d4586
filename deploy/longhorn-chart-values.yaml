# Values for Longhorn's Helm chart. Only the image has to change.
image:
  csi:
    resizer:
      # Where you pushed it. The chart puts its own registry first: global.imageRegistry, or else Docker Hub.
      repository: csi-resizer
      tag: "0.5.0"
