# The half of the guard that needs Kubernetes 1.30. docs/guard.md explains it.
# Not a template: the chart and `csi-resizer guard` both read this file.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-resizer-keep-grown
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: csi-resizer/grown, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [DELETE, UPDATE]}
  matchConditions:
    # Terraform and `kubectl replace` drop every label that their manifest lacks. A person may.
    - name: a-delete-a-probe-or-a-tool-that-drops-the-label
      expression: >-
        request.operation == 'DELETE' ||
        (request.dryRun && object.metadata.?annotations[?'csi-resizer/probe'].hasValue()) ||
        (!object.metadata.?labels[?'csi-resizer/grown'].hasValue() &&
          !(dyn(request.options).?fieldManager.orValue('') in ['kubectl-label', 'kubectl-edit', 'kubectl-patch']))
  variables:
    # The namespace is being deleted, or the PVC's owner was.
    - name: isMeant
      expression: >-
        has(oldObject.metadata.deletionTimestamp) ||
        namespaceObject.?status.?phase.orValue('') == 'Terminating' ||
        request.userInfo.username in [
          'system:kube-controller-manager',
          'system:serviceaccount:kube-system:generic-garbage-collector',
          'system:serviceaccount:kube-system:namespace-controller']
    - name: release
      expression: >-
        'kubectl label pvc ' + oldObject.metadata.name + ' -n ' + oldObject.metadata.namespace + ' csi-resizer/grown-'
  validations:
    # A forcing tool would answer Invalid with another delete.
    - expression: request.operation != 'DELETE' || variables.isMeant
      reason: Forbidden
      messageExpression: >-
        'csi-resizer has grown PVC ' + oldObject.metadata.name + ', and some tools delete a PVC, with its data, ' +
        'when it is larger than its manifest says. If you do mean to delete it, first run: ' + variables.release
    - expression: >-
        request.operation == 'DELETE' || variables.isMeant || object.metadata.?labels[?'csi-resizer/grown'].hasValue()
      reason: Forbidden
      messageExpression: >-
        'this write would remove the label csi-resizer/grown, which keeps a rollback from deleting PVC ' +
        oldObject.metadata.name + '. Have your tool keep or ignore that label. To do without it, first run: ' +
        variables.release
    # csi-resizer may not read policies. This answer to its dry run shows that a delete would be refused too.
    - expression: request.operation == 'DELETE' || variables.isMeant
      reason: Forbidden
      message: csi-resizer-guard-is-in-force
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-resizer-keep-grown
spec:
  policyName: csi-resizer-keep-grown
  validationActions: [Deny]
