apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuledger-strict
  labels:
    app.kubernetes.io/part-of: gpuledger
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, gpuledger-system]}
        - {key: gpuledger.io/exempt, operator: NotIn, values: ["true"]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  matchConditions:
    - name: names-its-node
      expression: object.spec.?nodeName.orValue('') != ''
    # A kubelet runs a static pod whether or not its mirror is accepted. Refusing it would only hide its GPUs.
    - name: not-from-a-kubelet
      expression: "!('system:nodes' in request.userInfo.groups)"
  variables:
    # The same names as GPULEDGER_GPU_RESOURCES. Keep this variable first: users patch it by its position.
    - name: moreGpuResources
      expression: "[]"
  validations:
    - expression: >-
        !(object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
        container.?resources.?requests.orValue({}).exists(name,
        (name.matches('^(nvidia\\.com/(gpu|mig-.+)(\\.shared)?|amd\\.com/gpu)$') || name in variables.moreGpuResources)
        && quantity(string(container.resources.requests[name])).isGreaterThan(quantity('0'))))
      reason: Forbidden
      message: >-
        a GPU pod may not set nodeName, which would take it past the GPU queue;
        use the nodeSelector kubernetes.io/hostname instead
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuledger-strict
  labels:
    app.kubernetes.io/part-of: gpuledger
spec:
  policyName: gpuledger-strict
  validationActions: [Deny]
