apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuquotas.gpuledger.io
  labels:
    app.kubernetes.io/part-of: gpuledger
spec:
  group: gpuledger.io
  scope: Cluster
  names:
    kind: GpuQuota
    listKind: GpuQuotaList
    plural: gpuquotas
    singular: gpuquota
    shortNames: [gq]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Project, type: string, jsonPath: .spec.match.project}
        - {name: Limit, type: integer, jsonPath: .status.limitGpus, description: The limit in GPUs}
        - {name: Used, type: integer, jsonPath: .status.usedGpus, description: GPUs that released pods hold}
        - {name: Queued, type: integer, jsonPath: .status.queuedPods, description: Pods that wait}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Mode, type: string, jsonPath: .spec.mode, priority: 1}
        - {name: Domain, type: string, jsonPath: .spec.match.domain, priority: 1}
        - {name: Model, type: string, jsonPath: .spec.match.gpuModel, priority: 1}
        - {name: Per-User, type: string, jsonPath: .spec.perUserLimit, priority: 1}
        - {name: Per-Project, type: string, jsonPath: .spec.perProjectLimit, priority: 1}
        - {name: Queued-GPUs, type: integer, jsonPath: .status.queuedGpus, priority: 1}
        - {name: Booked, type: integer, jsonPath: .status.bookedGpus, priority: 1}
      schema:
        openAPIV3Schema:
          description: >-
            A GpuQuota caps the GPUs that a set of pods may hold at once. A pod past the cap is created as usual, shows
            as Queued, and starts when there is room in every quota that matches it.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Which pods the quota covers, and how many GPUs they get.
              type: object
              required: [limit]
              x-kubernetes-validations:
                # YAML reads `match:` with nothing under it as null. Nulls are normally dropped, which would widen the
                # quota to the whole cluster. `nullable` keeps them, and they show as keys that has() does not find.
                - rule: >-
                    dyn(self).size() == [has(self.match), has(self.limit), has(self.perUserLimit),
                    has(self.perProjectLimit), has(self.mode)].filter(given, given).size()
                  fieldPath: .match
                  message: has nothing under it (check the indentation); leave match out to cover every GPU pod
              properties:
                match:
                  description: >-
                    The pods that the quota covers. Every field given must hold. Leave match out to cover every GPU pod
                    in the cluster.
                  type: object
                  nullable: true
                  x-kubernetes-validations:
                    - rule: dyn(self).size() > 0
                      message: >-
                        needs at least one of project, domain, namespaces, selector and gpuModel (check the spelling);
                        leave match out to cover every GPU pod
                    - rule: >-
                        dyn(self).size() == [has(self.project), has(self.domain), has(self.namespaces),
                        has(self.selector), has(self.gpuModel)].filter(given, given).size()
                      message: has a field with no value; fill it in or leave it out
                  properties:
                    project:
                      description: >-
                        The pod's project, which is the first of: the label gpuledger.io/project on its namespace, that
                        label or annotation on the pod, the project that its engine names, the namespace's name.
                      type: string
                      nullable: true
                      maxLength: 253
                      x-kubernetes-validations: &name
                        - rule: self.trim() != ''
                          message: must not be empty; fill it in or leave it out
                        - rule: "!self.contains('{{') && !self.contains('}}')"
                          message: holds {{ braces }}, so a template was not rendered
                    domain:
                      description: The Flyte domain or Metaflow branch of the pod, such as production.
                      type: string
                      nullable: true
                      maxLength: 253
                      x-kubernetes-validations: *name
                    gpuModel:
                      description: >-
                        A GPU model, such as H100. Matches a pod whose node selector or required node affinity asks for
                        that model, and any pod once it is bound to such a node. A pod that names no model is not held
                        for this quota, so taint the nodes of scarce models.
                      type: string
                      nullable: true
                      maxLength: 253
                      x-kubernetes-validations: *name
                    namespaces:
                      description: The pod is in one of these namespaces. Names only, no patterns.
                      type: array
                      nullable: true
                      maxItems: 1000
                      x-kubernetes-validations:
                        - rule: self.size() > 0
                          message: must not be empty; list a namespace or leave it out
                      items:
                        type: string
                        maxLength: 63
                        x-kubernetes-validations:
                          - rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                            message: >-
                              must be the name of a namespace (lower-case letters, digits and -), with no patterns or
                              unrendered {{ braces }}
                    selector:
                      description: >-
                        A label selector for pods. Users write their pods' labels, so use it only among teams that
                        trust each other.
                      type: object
                      nullable: true
                      x-kubernetes-validations:
                        - rule: has(self.matchLabels) || has(self.matchExpressions)
                          message: needs matchLabels or matchExpressions (check the spelling)
                      properties:
                        matchLabels:
                          description: The pod has each of these labels, with this value.
                          type: object
                          maxProperties: 64
                          x-kubernetes-validations:
                            - rule: self.size() > 0
                              message: must not be empty; give a label or leave it out
                            - rule: self.all(key, key.matches('^([-a-z0-9.]+/)?[A-Za-z0-9]([-\\w.]*[A-Za-z0-9])?$'))
                              message: each key must be a label key, with no unrendered {{ braces }}
                          additionalProperties: &labelValue
                            type: string
                            maxLength: 63
                            x-kubernetes-validations:
                              - rule: self.matches('^([A-Za-z0-9]([-\\w.]*[A-Za-z0-9])?)?$')
                                message: >-
                                  must be a label value (letters, digits, -, _ and .), with no unrendered {{ braces }}
                        matchExpressions:
                          description: The pod's labels meet each of these requirements.
                          type: array
                          maxItems: 64
                          x-kubernetes-validations:
                            - rule: self.size() > 0
                              message: must not be empty; give a requirement or leave it out
                          items:
                            type: object
                            required: [key, operator]
                            x-kubernetes-validations:
                              - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && self.values.size() > 0)
                                message: In and NotIn need values; Exists and DoesNotExist take none
                            properties:
                              key:
                                description: The label's key.
                                type: string
                                maxLength: 317
                                x-kubernetes-validations:
                                  - rule: self.matches('^([-a-z0-9.]+/)?[A-Za-z0-9]([-\\w.]*[A-Za-z0-9])?$')
                                    message: must be a label key, with no unrendered {{ braces }}
                              operator:
                                description: How the label is compared with the values.
                                type: string
                                enum: [In, NotIn, Exists, DoesNotExist]
                              values:
                                description: The values, for In and NotIn.
                                type: array
                                maxItems: 256
                                items: *labelValue
                limit:
                  description: >-
                    The GPUs that the matching pods may hold together: a whole number (8 or "8"), or a whole percentage
                    ("25%") of the cluster's allocatable GPUs, rounded down. 0 pauses the quota. Lowering it stops no
                    running pod. With a node autoscaler use a number, because a held pod adds no node.
                  x-kubernetes-int-or-string: true
                  x-kubernetes-validations: &limit
                    - rule: >-
                        type(self) == int ? self >= 0 && self <= 1000000 :
                        self.matches('^(\\d{1,6}|1000000|(\\d\\d?|100)%)$')
                      message: >-
                        must be a whole number of GPUs from 0 to 1000000, such as 8, or a whole percentage from 0% to
                        100%, such as 25%
                    - rule: type(self) == int || !self.contains('{{')
                      message: holds {{ braces }}, so a template was not rendered
                perUserLimit:
                  description: >-
                    The most that one user's matching pods may hold, in the same forms as limit. Pods with no known
                    user share one allowance.
                  x-kubernetes-int-or-string: true
                  x-kubernetes-validations: *limit
                perProjectLimit:
                  description: >-
                    The most that one project's matching pods may hold, in the same forms as limit. On a quota with no
                    match, this is a default for every project.
                  x-kubernetes-int-or-string: true
                  x-kubernetes-validations: *limit
                mode:
                  description: Enforce holds pods past the limit. Observe counts and reports, and holds nothing.
                  type: string
                  enum: [Enforce, Observe]
                  default: Enforce
            status:
              description: What the operator last counted.
              type: object
              properties:
                limitGpus:
                  description: The limit in GPUs, with a percentage worked out.
                  type: integer
                  format: int64
                usedGpus:
                  description: GPUs held by matching pods that are released and have not finished.
                  type: integer
                  format: int64
                bookedGpus:
                  description: GPUs kept for members of a released group that are still to come.
                  type: integer
                  format: int64
                queuedPods:
                  description: Matching pods that are held.
                  type: integer
                  format: int64
                queuedGpus:
                  description: GPUs that the held pods ask for.
                  type: integer
                  format: int64
                observedGeneration:
                  description: The metadata.generation that these figures are for.
                  type: integer
                  format: int64
                conditions:
                  description: Explanations of an odd state, such as usage above a lowered limit.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type:
                        description: The name of the condition.
                        type: string
                      status:
                        description: Whether the condition holds.
                        type: string
                        enum: ["True", "False", Unknown]
                      reason:
                        description: The cause in one word, for programs.
                        type: string
                      message:
                        description: The cause in a sentence, for people.
                        type: string
                      lastTransitionTime:
                        description: When status last changed.
                        type: string
                        format: date-time
                      observedGeneration:
                        description: The metadata.generation that the condition is for.
                        type: integer
                        format: int64
