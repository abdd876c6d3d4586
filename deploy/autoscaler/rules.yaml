# Everything that the autoscaler may do. Not a template, so that tests can grant the same rules without Helm.

# Always across the cluster.
cluster:
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, volumeattributesclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]

# For a second service account, whose token is all that kubelets get. nodes/proxy would serve their
# stats too, but also permits exec in any pod.
kubelets:
  - apiGroups: [""]
    resources: [nodes/stats]
    verbs: [get]

# In the autoscaler's own namespace. The chart limits it to that second account.
token:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]

# Across the cluster, or in the one namespace that is watched.
namespaced:
  - apiGroups: [""]
    resources: [persistentvolumeclaims, pods, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch]

# In the same place. A dry run gets none of the rules from here on. `patch` also serves to check the guard.
writes:
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [patch]

# In the same place, and only together with the policy in templates/wake.yaml, which limits it to one
# annotation. Without it, kubelet takes up to 90 s longer to grow a file system.
wake:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]

# In the same place, and in `default`, where events about StorageClasses go.
events:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]

# In the autoscaler's own namespace. The chart limits each rule to the one Lease, but for `create`,
# which RBAC cannot limit by name.
lease:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, update, watch]
