# The half of the guard that needs MutatingAdmissionPolicy. docs/guard.md explains it.
# Not a template: the chart and `csi-resizer guard` both read this file. Where the server has mutating policies only
# as v1beta1, they change the version.
#
# A policy that fails is ignored, since the server then behaves as it does without the guard.
#
# Only a validating policy can warn, and it sees the object after the size was put back. So a mutating policy leaves the
# object's old version in csi-resizer/kept-at. A dry run gets none, or Flux would take it for drift.
#
# Each policy makes one JSON patch, which works wholly or not at all. An ApplyConfiguration fails on an object that
# repeats a key in a list, such as a container's env.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: csi-resizer-keep-size
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: csi-resizer/grown, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [UPDATE]}
  matchConditions:
    # A request that is not yet met can still be lowered, to any size above the capacity.
    - name: the-server-would-refuse
      expression: >-
        has(dyn(oldObject.status).capacity) &&
        quantity(dyn(object.spec.resources).requests.storage).isLessThan(
          quantity(dyn(oldObject.spec.resources).requests.storage)) &&
        !quantity(dyn(object.spec.resources).requests.storage).isGreaterThan(
          quantity(dyn(oldObject.status).capacity.storage))
  variables:
    - name: asked
      expression: string(dyn(object.spec.resources).requests.storage)
    - name: kept
      expression: string(dyn(oldObject.spec.resources).requests.storage)
    # An owner reads no warning, and may answer each new version with another write.
    - name: isTold
      expression: >-
        !request.dryRun && (!has(oldObject.metadata.ownerReferences) ||
          string(dyn(request.options).?fieldManager.orValue('')).matches('^(kubectl|helm$)'))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.metadata.labels) ? [] : [JSONPatch{op: 'add', path: '/metadata/labels', value: {}}]) +
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
          (!variables.isTold ? [] : [JSONPatch{
            op: 'add', path: '/metadata/annotations/csi-resizer~1kept-at', value: oldObject.metadata.resourceVersion}]) +
          [
            JSONPatch{op: 'add', path: '/metadata/labels/csi-resizer~1grown', value: variables.asked + '-to-' + variables.kept},
            JSONPatch{op: 'replace', path: '/spec/resources/requests/storage', value: variables.kept}
          ]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: csi-resizer-keep-size
spec:
  policyName: csi-resizer-keep-size
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: csi-resizer-keep-label
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: csi-resizer/grown, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [UPDATE]}
  matchConditions:
    # csi-resizer-keep-grown would refuse this write.
    - name: a-tool-drops-the-label
      expression: >-
        !object.metadata.?labels[?'csi-resizer/grown'].hasValue() &&
        !(dyn(request.options).?fieldManager.orValue('') in ['kubectl-label', 'kubectl-edit', 'kubectl-patch'])
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.metadata.labels) ? [] : [JSONPatch{op: 'add', path: '/metadata/labels', value: {}}]) +
          [JSONPatch{op: 'add', path: '/metadata/labels/csi-resizer~1grown', value: oldObject.metadata.labels['csi-resizer/grown']}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: csi-resizer-keep-label
spec:
  policyName: csi-resizer-keep-label
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-resizer-kept-size
spec:
  failurePolicy: Ignore
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: csi-resizer/grown, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [UPDATE]}
  variables:
    - name: sizes
      expression: object.metadata.labels['csi-resizer/grown'].split('-to-')
  validations:
    - expression: object.metadata.?annotations[?'csi-resizer/kept-at'] != optional.of(oldObject.metadata.resourceVersion)
      messageExpression: >-
        'PVC ' + object.metadata.name + ' keeps its ' + variables.sizes[1] + ', since it has outgrown the ' +
        variables.sizes[0] + ' that you asked for, and a disk cannot shrink. The rest was applied.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-resizer-kept-size
spec:
  policyName: csi-resizer-kept-size
  validationActions: [Warn]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: csi-resizer-template-size
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [statefulsets], operations: [UPDATE]}
  matchConditions:
    # A second copy of the guard would take the sizes that the first put back for a rollback. So the first leaves a mark
    # in the status, which the server discards on this write.
    - name: no-other-copy-has-acted
      expression: object.?status.?collisionCount.orValue(0) != -1
    # An operator often waits for the refusal, and then replaces its StatefulSet.
    - name: a-size-is-larger-or-was
      expression: >-
        !has(oldObject.metadata.ownerReferences) &&
        has(object.spec.volumeClaimTemplates) && has(oldObject.spec.volumeClaimTemplates) &&
        object.spec.volumeClaimTemplates.map(t, t.metadata.name) ==
          oldObject.spec.volumeClaimTemplates.map(t, t.metadata.name) &&
        object.spec.volumeClaimTemplates.all(i, t,
          !quantity(dyn(t.spec.resources).requests.storage).isLessThan(
            quantity(dyn(oldObject.spec.volumeClaimTemplates[i].spec.resources).requests.storage))) &&
        (
          object.spec.volumeClaimTemplates.exists(i, t,
            quantity(dyn(t.spec.resources).requests.storage).isGreaterThan(
              quantity(dyn(oldObject.spec.volumeClaimTemplates[i].spec.resources).requests.storage))) ||
          oldObject.metadata.?annotations[?'csi-resizer/template-size-by'] ==
            optional.of(dyn(request.options).?fieldManager.orValue('unnamed'))
        )
  variables:
    - name: sizes
      expression: >-
        object.spec.volumeClaimTemplates.map(t,
          t.metadata.name + '=' + string(dyn(t.spec.resources).requests.storage)).join(',')
    - name: stored
      expression: >-
        oldObject.spec.volumeClaimTemplates.map(t,
          t.metadata.name + '=' + string(dyn(t.spec.resources).requests.storage)).join(',')
    - name: isNews
      expression: >-
        variables.sizes != variables.stored ||
        oldObject.metadata.?annotations[?'csi-resizer/template-size'] != optional.of(variables.sizes)
  mutations:
    # A write with the stored sizes may be a rollback, or only a `kubectl scale`. Its field manager tells which.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
          (request.dryRun || !variables.isNews ? [] : [JSONPatch{
            op: 'add', path: '/metadata/annotations/csi-resizer~1kept-at', value: oldObject.metadata.resourceVersion}]) +
          [
            JSONPatch{op: 'add', path: '/metadata/annotations/csi-resizer~1template-size', value: variables.sizes},
            JSONPatch{
              op: 'add', path: '/metadata/annotations/csi-resizer~1template-size-by',
              value: string(dyn(request.options).?fieldManager.orValue('unnamed'))},
            JSONPatch{op: 'add', path: '/status/collisionCount', value: -1}
          ] +
          oldObject.spec.volumeClaimTemplates.transformList(i, t, JSONPatch{
            op: 'replace',
            path: '/spec/volumeClaimTemplates/' + string(i) + '/spec/resources/requests/storage',
            value: string(dyn(t.spec.resources).requests.storage)})
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: csi-resizer-template-size
spec:
  policyName: csi-resizer-template-size
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-resizer-kept-template
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [statefulsets], operations: [UPDATE]}
  validations:
    - expression: object.metadata.?annotations[?'csi-resizer/kept-at'] != optional.of(oldObject.metadata.resourceVersion)
      messageExpression: >-
        'StatefulSet ' + object.metadata.name + ' keeps its claim templates, which Kubernetes cannot change. ' +
        'The csi-resizer autoscaler grows its PVCs to ' + object.metadata.annotations['csi-resizer/template-size'] +
        ', unless that is above their max-size or over ten times their size. None shrinks. ' +
        'To see how far they are, run: csi-resizer status sts/' + object.metadata.name + ' -n ' + object.metadata.namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-resizer-kept-template
spec:
  policyName: csi-resizer-kept-template
  validationActions: [Warn]
