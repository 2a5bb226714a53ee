# Without this, anyone who may edit a pod could release it, charge it to another project, or sign as someone else.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuledger-protection
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      # A write to a pod's status can change its annotations, and a binding's annotations are copied to its pod.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status, pods/binding, bindings]
        scope: Namespaced
  # All other writes stop here, and so do the operator's releases. Validations cost the API server three times as much.
  matchConditions:
    - name: signs-or-releases-without-the-right
      expression: >-
        (oldObject == null ? has(object.metadata.annotations) : object.metadata.?annotations != oldObject.metadata.?annotations)
        && ((oldObject != null
        ? object.metadata.?annotations[?'gpuledger.io/created-by']
        != oldObject.metadata.?annotations[?'gpuledger.io/created-by']
        : object.metadata.?annotations[?'gpuledger.io/created-by'].hasValue() && (request.kind.kind == 'Binding'
        || object.metadata.annotations['gpuledger.io/created-by'] != request.userInfo.username
        && !(has(object.metadata.ownerReferences) && 'system:masters' in request.userInfo.groups)
        && !request.userInfo.username.matches(
        '^(system|eks):|[.]gserviceaccount[.]com$|^(aksService|hcpService|masterclient)$')))
        || object.metadata.?annotations[?'gpuledger.io/cancelled-by'].hasValue() && (oldObject == null
        || ['gpuledger.io/cancelled-at', 'gpuledger.io/cancelled-by', 'gpuledger.io/cancel-reason'].exists(key,
        object.metadata.annotations[?key] != oldObject.metadata.?annotations[?key])
        && (object.metadata.annotations['gpuledger.io/cancelled-by'] != request.userInfo.username
        || object.metadata.annotations[?'gpuledger.io/cancel-reason'].orValue('').size() > 500))
        || oldObject != null && (['gpu-fraction', 'gpu-memory', 'gpu-fraction-num-devices'].exists(key,
        object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key] && [object, oldObject].exists(pod,
        pod.metadata.?annotations[?key].orValue('').matches('(?i)^(nan|[+]?[0-9.][0-9a-fpx._+-]*)$')))
        || has(oldObject.spec.nodeName) && object.metadata.?annotations[?'hami.io/vgpu-devices-allocated']
        != oldObject.metadata.?annotations[?'hami.io/vgpu-devices-allocated'])
        || ['gpuledger.io/bumped-at', 'gpuledger.io/bumped-by', 'gpuledger.io/bump-reason',
        'gpuledger.io/released-by', 'gpuledger.io/release-reason'].exists(key, oldObject == null
        ? object.metadata.?annotations[?key].hasValue()
        : object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]))
        || ((oldObject != null
        && oldObject.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'gpuledger.io/quota')
        && !object.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'gpuledger.io/quota'))
        || ['gpuledger.io/released-at', 'gpuledger.io/charge'].exists(key, oldObject == null
        ? object.metadata.?annotations[?key].hasValue()
        : object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]))
        && (!authorizer.group('gpuledger.io').resource('gpuquotas').check('release').allowed()
        || oldObject != null && oldObject.metadata.?annotations[?'gpuledger.io/released-by'].hasValue())
  variables:
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: bumpKeys
      expression: "['gpuledger.io/bumped-at', 'gpuledger.io/bumped-by', 'gpuledger.io/bump-reason']"
    - name: wasHeld
      expression: >-
        oldObject != null && oldObject.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'gpuledger.io/quota')
    - name: isHeld
      expression: object.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'gpuledger.io/quota')
  validations:
    # A controller's pod has the name that its template gave it, which is a claim.
    - expression: >-
        !(oldObject != null
        ? object.metadata.?annotations[?'gpuledger.io/created-by']
        != oldObject.metadata.?annotations[?'gpuledger.io/created-by']
        : object.metadata.?annotations[?'gpuledger.io/created-by'].hasValue() && (request.kind.kind == 'Binding'
        || object.metadata.annotations['gpuledger.io/created-by'] != request.userInfo.username
        && !(has(object.metadata.ownerReferences) && 'system:masters' in request.userInfo.groups)
        && !request.userInfo.username.matches(
        '^(system|eks):|[.]gserviceaccount[.]com$|^(aksService|hcpService|masterclient)$')))
      reason: Forbidden
      message: >-
        the annotation gpuledger.io/created-by may only name the person who creates the pod, and never changes;
        leave it out of a new pod, and use gpuledger.io/user to name someone else
    - expression: >-
        !(object.metadata.?annotations[?'gpuledger.io/cancelled-by'].hasValue() && (oldObject == null
        || ['gpuledger.io/cancelled-at', 'gpuledger.io/cancelled-by', 'gpuledger.io/cancel-reason'].exists(key,
        object.metadata.annotations[?key] != oldObject.metadata.?annotations[?key])
        && (object.metadata.annotations['gpuledger.io/cancelled-by'] != request.userInfo.username
        || object.metadata.annotations[?'gpuledger.io/cancel-reason'].orValue('').size() > 500)))
      reason: Forbidden
      message: >-
        a cancellation is written on a pod that exists, with your own name in gpuledger.io/cancelled-by and up to 500
        characters in gpuledger.io/cancel-reason; use `gpuledger cancel`
    - expression: >-
        !(oldObject != null && (['gpu-fraction', 'gpu-memory', 'gpu-fraction-num-devices'].exists(key,
        object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key] && [object, oldObject].exists(pod,
        pod.metadata.?annotations[?key].orValue('').matches('(?i)^(nan|[+]?[0-9.][0-9a-fpx._+-]*)$')))
        || has(oldObject.spec.nodeName) && object.metadata.?annotations[?'hami.io/vgpu-devices-allocated']
        != oldObject.metadata.?annotations[?'hami.io/vgpu-devices-allocated']))
        || authorizer.group('gpuledger.io').resource('gpuquotas').check('release').allowed()
      reason: Forbidden
      message: >-
        a pod's share of a GPU may not change once it is created: gpu-fraction, gpu-memory, gpu-fraction-num-devices,
        and hami.io/vgpu-devices-allocated after it is bound; create a new pod instead
    - expression: authorizer.group('gpuledger.io').resource('gpuquotas').check('release').allowed()
      reason: Forbidden
      message: >-
        only gpuledger or a cluster admin may remove the scheduling gate gpuledger.io/quota, or set, change or remove the
        annotations gpuledger.io/released-at, charge, released-by, release-reason, bumped-at, bumped-by and bump-reason;
        `kubectl describe pod` says what a held pod waits for
    # Each record may stay as it is, go as a whole, or be written anew in the requester's own name.
    - expression: >-
        variables.bumpKeys.all(key, variables.after[?key] == variables.before[?key])
        || !variables.bumpKeys.exists(key, key in variables.after)
        || variables.wasHeld
        && variables.after[?'gpuledger.io/bumped-by'].orValue('') == request.userInfo.username
        && 'gpuledger.io/bumped-at' in variables.after
        && variables.after[?'gpuledger.io/bumped-at'] != variables.before[?'gpuledger.io/bumped-at']
        && variables.after[?'gpuledger.io/bump-reason'].orValue('').size() > 0
        && variables.after['gpuledger.io/bump-reason'].size() <= 500
      reason: Forbidden
      message: >-
        a bump needs a held pod, a new time in gpuledger.io/bumped-at, your own name in gpuledger.io/bumped-by and up to
        500 characters in gpuledger.io/bump-reason; use `gpuledger bump`
    # A held pod may carry an actor from before this policy. That must not stop an older release from letting it go.
    - expression: >-
        !('gpuledger.io/released-by' in variables.after || 'gpuledger.io/release-reason' in variables.after)
        || ['gpuledger.io/released-by', 'gpuledger.io/release-reason'].all(key,
        variables.after[?key] == variables.before[?key]) && (variables.wasHeld
        || variables.after[?'gpuledger.io/released-at'] == variables.before[?'gpuledger.io/released-at'])
        || variables.wasHeld && !variables.isHeld
        && variables.after[?'gpuledger.io/released-by'].orValue('') == request.userInfo.username
        && variables.after[?'gpuledger.io/release-reason'].orValue('').size() <= 500
      reason: Forbidden
      message: >-
        a manual release is written once, as the gate is removed, with your own name in gpuledger.io/released-by and up
        to 500 characters in gpuledger.io/release-reason; use `gpuledger release`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuledger-protection
spec:
  policyName: gpuledger-protection
  validationActions: [Deny]
---
# Any user may name any PriorityClass. These are the ones that outrank all that an administrator can make.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuledger-priority
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [gpuledger-system]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  matchConditions:
    - name: names-a-class
      expression: has(object.spec.priorityClassName)
  validations:
    - expression: object.spec.priorityClassName != 'gpuledger-operator'
      reason: Forbidden
      message: the PriorityClass gpuledger-operator is only for pods in the namespace gpuledger-system
    - expression: >-
        !(object.spec.priorityClassName.startsWith('system-')
        && object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'gpuledger.io/quota'))
      reason: Forbidden
      message: >-
        a pod that queues for GPUs may not name a system- PriorityClass; if it is part of the cluster's infrastructure,
        label its namespace gpuledger.io/exempt=true
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuledger-priority
spec:
  policyName: gpuledger-priority
  validationActions: [Deny]
