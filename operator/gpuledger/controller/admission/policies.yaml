# The specs of the two MutatingAdmissionPolicies. They do in the API server what mutation.py and creator.py do in the
# webhook. policy.py fills in each $name. Every mutation costs a conversion of the whole pod, so each policy has one.

parts:
  terms: >-
    spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([])
  same: >-
    own.?key == wanted.?key && own.?operator == wanted.?operator && own.?value == wanted.?value
    && own.?effect == wanted.?effect
  # A node need meet only one of the terms, so each gets the pin.
  pinned: >-
    ((has(object.spec.affinity) ? [] : [JSONPatch{op: 'add', path: '/spec/affinity', value: {}}])
    + (object.spec.?affinity.?nodeAffinity.hasValue()
    ? [] : [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity', value: {}}])
    + (variables.terms.size() > 0
    ? variables.terms.transformList(index, term, !(variables.pin in term.?matchFields.orValue([])), JSONPatch{
    op: 'add', value: term.?matchFields.orValue([]) + [variables.pin],
    path: '/spec/affinity/nodeAffinity/$required/nodeSelectorTerms/' + string(index) + '/matchFields'})
    : [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity/$required',
    value: {'nodeSelectorTerms': [{'matchFields': [variables.pin]}]}}]))

variables:
  pod: "request.kind.kind == 'Job' ? object.spec.template : object"
  # In a pod, the API server has already copied limits into requests. In a Job's template it has not.
  taintsOfResources: >-
    (variables.pod.spec.containers + variables.pod.spec.?initContainers.orValue([])).map(container,
    (request.kind.kind == 'Job' ? ['limits', 'requests'] : ['requests']).map(field,
    container.?resources[?field].orValue({}).filter(name, $is_gpu
    && quantity(string(container.resources[field][name])).isGreaterThan(quantity('0'))
    ).map(name, string($taint_of_name)).join(' ')).join(' ')).join(' ').split(' ').filter(taint, taint != '')
  # A pod with claims alone gets its vendor's toleration at its release.
  taints: >-
    variables.taintsOfResources + ($asks_kai ? ['$nvidia_taint'] : [])
    + (oldObject != null && has(object.spec.resourceClaims) ? $vendor_taints : [])
  tolerations: >-
    variables.taints.size() == 0 ? [] : variables.taints.transformList(index, taint,
    variables.taints.indexOf(taint) == index, {'key': string(taint), 'operator': 'Exists', 'effect': 'NoSchedule'})
    + $more_tolerations
  terms: object.$terms
  pin: "{'key': dyn('metadata.name'), 'operator': dyn('In'), 'values': dyn([object.spec.nodeName])}"
  pins: >-
    has(object.spec.nodeName) && (oldObject == null
    || variables.tolerations.size() > 0 && $any_taint in oldObject.spec.?tolerations.orValue([])
    && oldObject.$terms.size() > 0 && oldObject.$terms.all(term, variables.pin in term.?matchFields.orValue([])))
  narrows: >-
    oldObject != null && oldObject.metadata.?annotations[?'$released_at'].hasValue()
    && variables.terms.size() == oldObject.$terms.size()
    && variables.terms.exists(index, term, term.?matchExpressions != oldObject.$terms[index].?matchExpressions)
    && variables.terms.all(index, term, term.?matchExpressions.orValue([]).all(rule,
    rule in oldObject.$terms[index].?matchExpressions.orValue([])))
  ours: "variables.tolerations + (variables.pins ? [$any_taint] : [])"
  absent: >-
    variables.ours.transformList(index, wanted, variables.ours.indexOf(wanted) == index
    && !object.spec.?tolerations.orValue([]).exists(own, $same), wanted)

policies:
  gpuledger-gate:
    failurePolicy: Fail
    rules:
      - {apiGroups: [""], operations: [CREATE], resources: [pods]}
      - {apiGroups: [batch], operations: [CREATE], resources: [jobs]}
      - {apiGroups: [""], operations: [CREATE], resources: [events], resourceNames: [$probe]}
    # Pods without GPUs must match too. Only then is the policy run again, should a webhook add some.
    condition: request.kind.kind != 'Pod' || $can_be_held
    mutation: >-
      request.kind.kind == 'Event' ? [JSONPatch{op: 'add', path: '/message', value: '$answer'}]
      : !(variables.taints.size() > 0 || $gates_claims && has(variables.pod.spec.resourceClaims)) ? []
      : (request.kind.kind == 'Job' ? [] :
      (has(object.spec.schedulingGates) ? [] : [JSONPatch{op: 'add', path: '/spec/schedulingGates', value: []}])
      + ($lacks_the_gate ? [JSONPatch{op: 'add', path: '/spec/schedulingGates/-', value: {'name': '$gate'}}] : [])
      + (has(object.spec.tolerations) ? [] : [JSONPatch{op: 'add', path: '/spec/tolerations', value: []}])
      + variables.absent.map(wanted, JSONPatch{op: 'add', path: '/spec/tolerations/-', value: wanted})
      + (variables.pins ? [JSONPatch{op: 'remove', path: '/spec/nodeName'}] + $pinned : [])
      + $marks.filter(key, key in object.metadata.?annotations.orValue({}))
      .map(key, JSONPatch{op: 'remove', path: '/metadata/annotations/' + jsonpatch.escapeKey(key)}))
      + (!($by_a_person) || has(object.metadata.ownerReferences) && 'system:masters' in request.userInfo.groups ? []
      : [request.kind.kind == 'Job' ? '/spec/template/metadata/annotations' : '/metadata/annotations'].map(path,
      variables.pod.?metadata.?annotations.hasValue()
      ? JSONPatch{op: 'add', path: path + '/' + jsonpatch.escapeKey('$created_by'), value: request.userInfo.username}
      : JSONPatch{op: 'add', path: path, value: {'$created_by': request.userInfo.username}}))

  gpuledger-tolerations:
    failurePolicy: Ignore
    rules:
      - {apiGroups: [""], operations: [UPDATE], resources: [pods]}
      - {apiGroups: [batch], operations: [UPDATE], resources: [jobs]}
    condition: >-
      request.kind.kind == 'Job' ? $changes_its_creator
      : object.spec.?tolerations != oldObject.spec.?tolerations || $may_undo_a_pin
    mutation: >-
      request.kind.kind == 'Job'
      ? [oldObject.spec.template.metadata.annotations['$created_by']].map(creator,
      object.spec.template.?metadata.?annotations.hasValue()
      ? JSONPatch{op: 'add', value: creator,
      path: '/spec/template/metadata/annotations/' + jsonpatch.escapeKey('$created_by')}
      : JSONPatch{op: 'add', path: '/spec/template/metadata/annotations', value: {'$created_by': creator}})
      : (has(object.spec.tolerations) ? [] : [JSONPatch{op: 'add', path: '/spec/tolerations', value: []}])
      + oldObject.spec.?tolerations.orValue([]).filter(own, variables.absent.exists(wanted, $same))
      .map(own, JSONPatch{op: 'add', path: '/spec/tolerations/-', value: own})
      + (!variables.pins ? []
      : (has(oldObject.spec.nodeName) ? [] : [JSONPatch{op: 'remove', path: '/spec/nodeName'}]) + $pinned)
      + (variables.narrows
      ? [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity/$required/nodeSelectorTerms', value: oldObject.$terms}]
      : [])
