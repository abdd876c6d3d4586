apiVersion: v2
name: csi-resizer-autoscaler
description: Grows PersistentVolumeClaims before they fill
type: application
version: 0.5.0
appVersion: "0.5.0"
keywords: [storage, csi, autoscaler]
