# Without this, anyone who may edit a pod could release it, or charge it to another project.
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
  # The test is a match condition so that other writes stop here. Validations cost the API server three times as much.
  matchConditions:
    - name: releases-or-marks-without-the-right
      expression: >-
        ((oldObject != null
        && oldObject.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'gpuledger.io/quota')
        && !object.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'gpuledger.io/quota'))
        || ['gpuledger.io/released-at', 'gpuledger.io/charge'].exists(key, oldObject == null
        ? object.metadata.?annotations[?key].hasValue()
        : object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]))
        && !authorizer.group('gpuledger.io').resource('gpuquotas').check('release').allowed()
  validations:
    - expression: "false"
      reason: Forbidden
      message: >-
        only gpuledger or a cluster admin may remove the scheduling gate gpuledger.io/quota, or set, change or remove the
        annotations gpuledger.io/released-at and gpuledger.io/charge; `kubectl describe pod` says what a held pod waits for
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuledger-protection
spec:
  policyName: gpuledger-protection
  validationActions: [Deny]
