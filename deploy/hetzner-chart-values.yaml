# Values for Hetzner's hcloud-csi Helm chart. Only the image has to change.
controller:
  image:
    csiResizer:
      # Where you pushed it.
      name: csi-resizer
      tag: "0.5.0"
