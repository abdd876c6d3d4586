# As for a controller, with `get` on nodes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: csi-node-resizer
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-node-resizer
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # Optional: lets a driver that expands only offline resume as soon as the volume's pods stop.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Optional: for drivers that modify volumes.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattributesclasses]
    verbs: [get, list, watch]
  # If your volumes name a controllerExpandSecretRef, also grant `get` on those Secrets, in their namespace.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-node-resizer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: csi-node-resizer
subjects:
  - kind: ServiceAccount
    name: csi-node-resizer
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: csi-node-resizer
  namespace: kube-system
rules:
  # `watch` is optional: it makes a handover immediate.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: csi-node-resizer
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: csi-node-resizer
subjects:
  - kind: ServiceAccount
    name: csi-node-resizer
    namespace: kube-system
