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
        - {name: Tree, type: string, jsonPath: .status.tree, description: Its pools from the top down}
        - {name: Mode, type: string, jsonPath: .spec.mode, priority: 1}
        - {name: Domain, type: string, jsonPath: .spec.match.domain, priority: 1}
        - {name: Model, type: string, jsonPath: .spec.match.gpuModel, priority: 1}
        - {name: Per-User, type: string, jsonPath: .spec.perUserLimit, priority: 1}
        - {name: Per-Project, type: string, jsonPath: .spec.perProjectLimit, priority: 1}
        - {name: Queued-GPUs, type: integer, jsonPath: .status.queuedGpus, priority: 1}
        - {name: Booked, type: integer, jsonPath: .status.bookedGpus, priority: 1}
        - {name: Pool, type: string, jsonPath: .spec.pool, priority: 1}
        - {name: Guaranteed, type: integer, jsonPath: .status.guaranteedGpus, priority: 1}
        - {name: Borrowed, type: integer, jsonPath: .status.borrowedGpus, priority: 1}
        - {name: Nodes, type: string, jsonPath: .status.nodes, priority: 1}
      schema:
        openAPIV3Schema:
          description: >-
            A GpuQuota caps the GPUs that a set of pods may hold at once. A pod past the cap is created as usual, shows
            as Queued, and starts when there is room in every quota that matches it.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: "!has(self.spec.pool) || self.spec.pool != self.metadata.name"
              fieldPath: .spec.pool
              message: names this quota itself; name the quota whose GPUs it shares, or leave pool out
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
                    has(self.perProjectLimit), has(self.mode), has(self.pool), has(self.guaranteed), has(self.weight),
                    has(self.order), has(self.halfLife), has(self.overrides), has(self.budget), has(self.timeouts),
                    has(self.reclaim), has(self.preempt), has(self.lendingLimit), has(self.nodes)].filter(given, given).size()
                  message: >-
                    a field, such as spec.match, spec.pool, spec.overrides, spec.budget, spec.timeouts or spec.reclaim,
                    has nothing under it (check the indentation); fill it in or leave it out
                - rule: has(self.pool) || !has(self.guaranteed)
                  fieldPath: .guaranteed
                  message: needs spec.pool, the quota whose GPUs are guaranteed
                - rule: has(self.pool) || !has(self.weight)
                  fieldPath: .weight
                  message: needs spec.pool, the quota whose idle GPUs are lent
                - rule: has(self.pool) || !has(self.overrides) || !self.overrides.exists(each, has(each.guaranteed))
                  fieldPath: .overrides
                  message: guaranteed needs spec.pool, the quota whose GPUs are guaranteed
                - rule: has(self.pool) || !has(self.lendingLimit)
                  fieldPath: .lendingLimit
                  message: needs spec.pool, the quota in which idle GPUs are lent
                # A number and a percentage cannot be compared here, since the cluster's size is not known.
                - rule: >-
                    !has(self.guaranteed)
                    || (type(self.guaranteed) == string && self.guaranteed.endsWith('%'))
                    != (type(self.limit) == string && self.limit.endsWith('%'))
                    || (type(self.guaranteed) == int ? self.guaranteed : int(self.guaranteed.replace('%', '')))
                    <= (type(self.limit) == int ? self.limit : int(self.limit.replace('%', '')))
                  fieldPath: .guaranteed
                  message: must be at most spec.limit
                - rule: >-
                    !has(self.overrides) || type(self.limit) == string && self.limit.endsWith('%')
                    || self.overrides.all(each, has(each.limit) || !has(each.guaranteed)
                    || type(each.guaranteed) == string && each.guaranteed.endsWith('%')
                    || int(each.guaranteed) <= int(self.limit))
                  fieldPath: .overrides
                  message: guaranteed must be at most spec.limit, unless the override has a limit of its own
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
                        label or annotation on the pod, what the operator's --project-from names, the project that its
                        engine names, the namespace's name.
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
                        A GPU model, such as H100. A pod that accepts several models, or names none, needs room under
                        one of them, and its release pins it to that one. On a node, it counts for that node's model.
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
                pool:
                  description: >-
                    The name of another quota, whose GPUs this one shares with the others that name it. That may be a
                    department, which is itself in a pool and needs no match. At most 4 pools may stand above a team.
                  type: string
                  nullable: true
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                      message: >-
                        must be the name of a GpuQuota (lower-case letters, digits, - and .), with no unrendered
                        {{ braces }}
                guaranteed:
                  description: >-
                    The pool's GPUs that this team gets before any borrower, in the same forms as limit, and at most
                    limit. While the team leaves them idle, they are lent. Needs pool. The default is 0, and for a
                    department the sum of its members' guarantees.
                  x-kubernetes-int-or-string: true
                  nullable: true
                  x-kubernetes-validations: *limit
                lendingLimit:
                  description: >-
                    The most of its guarantee that is lent while it lies idle, in the same forms as limit. Needs pool.
                    The default is all of it.
                  x-kubernetes-int-or-string: true
                  nullable: true
                  x-kubernetes-validations: *limit
                nodes:
                  description: >-
                    Under Fixed, a pod stays Queued until a node can take it. Under Autoscaled it is released, so that
                    an autoscaler sees it. Left out, it is worked out for a quota with no match, or only gpuModel: Fixed
                    if its limit is a percentage, or its nodes have that many GPUs and none is Karpenter's.
                  type: string
                  nullable: true
                  enum: [Fixed, Autoscaled]
                weight:
                  description: >-
                    This team's part of what the pool lends. A team of weight 2 borrows twice as much as one of weight
                    1, if both want more. Needs pool. The default is 1.
                  type: number
                  nullable: true
                  x-kubernetes-validations:
                    - rule: self > 0.0 && self <= 1000000.0
                      message: must be a number above 0 and at most 1000000, such as 1 or 0.5
                order:
                  description: >-
                    Which waiting pod goes next. FirstCome takes the highest priority, then the oldest. Priority also
                    keeps freed GPUs for it at once against lower priorities. FairShare is Priority, then the user who
                    holds and lately held the least, then age. The default is the pool's order, else FirstCome.
                  type: string
                  enum: [FirstCome, Priority, FairShare]
                halfLife:
                  description: >-
                    The time after which past use counts half as much, such as 12h or 7d. The default is the pool's,
                    else 24h.
                  type: string
                  nullable: true
                  maxLength: 32
                  x-kubernetes-validations: &durationAboveZero
                    - rule: self.matches('^(\\d{1,9}(\\.\\d+)?[smhdw])+$') && self.matches('[1-9]')
                      message: must be a duration above 0, with a unit, such as 90s, 10m, 1h30m or 7d
                    # A longer one that is stored already may stay: before 1.33, it would stop all writes of the status.
                    - &longest
                      rule: >-
                        oldSelf == optional.of(self) || self.findAll('[0-9]+[.]?[0-9]*[smhdw]').map(part,
                        double(part.find('[0-9.]+')) * {'s': 1.0, 'm': 60.0, 'h': 3600.0, 'd': 86400.0,
                        'w': 604800.0}[part.find('[smhdw]')]).sum() <= 36500.0 * 86400.0
                      optionalOldSelf: true
                      message: must be at most 36500d
                overrides:
                  description: >-
                    Other values of limit or guaranteed, each for a span of time. Where spans overlap, the later in the
                    list wins. One that has ended does nothing, and may stay.
                  type: array
                  nullable: true
                  maxItems: 20
                  items:
                    type: object
                    required: [until]
                    x-kubernetes-validations:
                      - rule: has(self.limit) || has(self.guaranteed)
                        message: needs limit or guaranteed (check the spelling and the indentation)
                      - rule: >-
                          dyn(self).size() == [has(self.from), has(self.until), has(self.limit),
                          has(self.guaranteed)].filter(given, given).size()
                        message: has a field with no value; fill it in or leave it out
                      - rule: "!has(self.from) || self.from < self.until"
                        message: from must come before until
                      # Of two percentages the shorter is the smaller. Cutting off the % would pass the cost limit.
                      - rule: >-
                          !has(self.limit) || !has(self.guaranteed)
                          || (type(self.guaranteed) == string && self.guaranteed.endsWith('%'))
                          != (type(self.limit) == string && self.limit.endsWith('%'))
                          || (type(self.limit) == string && self.limit.endsWith('%')
                          ? (self.guaranteed.size() == self.limit.size()
                          ? self.guaranteed <= self.limit : self.guaranteed.size() < self.limit.size())
                          : int(self.guaranteed) <= int(self.limit))
                        fieldPath: .guaranteed
                        message: must be at most this override's limit
                    properties:
                      from:
                        description: When it begins, such as "2027-01-01T08:00:00Z". The default is at once.
                        type: string
                        format: date-time
                        nullable: true
                      until:
                        description: When it ends, such as "2027-01-04T08:00:00Z".
                        type: string
                        format: date-time
                      limit:
                        description: The limit meanwhile, in the same forms as spec.limit.
                        # In a list, matches() would pass the cost limit. So `pattern` checks, and the rule explains.
                        <<: &limitInList
                          x-kubernetes-int-or-string: true
                          nullable: true
                          pattern: ^(\d{1,6}|1000000|([1-9]?\d|100)%)$
                          x-kubernetes-validations:
                            - rule: >-
                                type(self) == string && self.endsWith('%') ? self.size() <= 3 || self == '100%' :
                                int(self) >= 0 && int(self) <= 1000000
                              message: >-
                                must be a whole number of GPUs from 0 to 1000000, such as 8, or a whole percentage from
                                0% to 100%, such as 25%
                      guaranteed:
                        description: The guarantee meanwhile, in the same forms as spec.limit. Needs spec.pool.
                        <<: *limitInList
                budget:
                  description: >-
                    The GPU-hours that the matching pods may use in each period. It stops no running pod, so it can be
                    overspent.
                  type: object
                  nullable: true
                  required: [gpuHours]
                  properties:
                    gpuHours:
                      description: GPUs held, times the hours that they were held, such as 10000 or 0.5.
                      type: number
                      x-kubernetes-validations:
                        - rule: self >= 0.0 && self <= 1000000000.0
                          message: must be a number from 0 to 1000000000, such as 10000 or 0.5
                    per:
                      description: The period, in UTC. A week begins on Monday.
                      type: string
                      enum: [month, week]
                      default: month
                    action:
                      description: Once it is spent, Hold releases no more until the next period. Warn only reports.
                      type: string
                      enum: [Hold, Warn]
                      default: Hold
                timeouts:
                  description: >-
                    When a released pod is evicted. A pod keeps the shortest time-outs that it was released under.
                    Evicting needs the chart's eviction.enabled, or the kustomize component eviction.
                  type: object
                  nullable: true
                  x-kubernetes-validations:
                    - rule: dyn(self).size() > 0
                      message: needs at least one of start, run and idle (check the spelling)
                    - rule: >-
                        dyn(self).size() == [has(self.start), has(self.run), has(self.idle)].filter(given, given).size()
                      message: has a field with nothing under it (check the indentation); fill it in or leave it out
                  properties:
                    start:
                      description: How long a released pod may take to start, such as 30m.
                      type: string
                      nullable: true
                      maxLength: 32
                      x-kubernetes-validations: *durationAboveZero
                    run:
                      description: How long a pod may run, such as 12h.
                      type: string
                      nullable: true
                      maxLength: 32
                      x-kubernetes-validations: *durationAboveZero
                    idle:
                      description: What happens to a pod that leaves its GPUs idle. It needs --prometheus-url.
                      type: object
                      nullable: true
                      required: [belowPercent, for]
                      properties:
                        belowPercent:
                          description: A GPU is idle while its utilization is below this, such as 5.
                          type: number
                          x-kubernetes-validations:
                            - rule: self > 0.0 && self <= 100.0
                              message: must be a number above 0 and at most 100, such as 5
                        for:
                          description: How long the pod may stay idle, such as 2h.
                          type: string
                          maxLength: 32
                          x-kubernetes-validations: *durationAboveZero
                        action:
                          description: Warn gives the pod an Event. Evict also evicts it.
                          type: string
                          enum: [Warn, Evict]
                          default: Warn
                reclaim:
                  description: >-
                    On a pool: evict borrowers when a pod within a guarantee waits. Departments inherit it. Without it,
                    nothing is evicted for a guarantee.
                    Evicting needs the chart's eviction.enabled, or the kustomize component eviction.
                  type: object
                  nullable: true
                  required: [after]
                  properties:
                    after:
                      description: How long that pod waits before anything is evicted, such as 10m.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations: &duration
                        - rule: self.matches('^(\\d{1,9}(\\.\\d+)?[smhdw])+$')
                          message: must be a duration with a unit, such as 90s, 10m, 1h30m or 7d
                        - *longest
                    maxGrace:
                      description: The most of its own grace period that an evicted pod gets. The default is 10m.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations: *duration
                    minRuntime:
                      description: No pod is evicted that has run for less than this, such as 30m. The default is 0.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations: *duration
                preempt:
                  description: >-
                    Evict pods of the same quota and team that have a lower priority, if a waiting pod then starts.
                    Evicting needs the chart's eviction.enabled, or the kustomize component eviction.
                  type: object
                  nullable: true
                  required: [after]
                  properties:
                    after:
                      description: How long that pod waits before anything is evicted, such as 2m.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations: *duration
                    minRuntime:
                      description: No pod is evicted that has run for less than this, such as 30m. The default is 0.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations: *duration
            status:
              description: What the operator last counted.
              type: object
              properties:
                limitGpus:
                  description: The limit in GPUs, with a percentage worked out. That of a Fixed pool is at most its usable GPUs.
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
                guaranteedGpus:
                  description: The guarantee in GPUs, with a percentage worked out, and scaled down if the pool is short.
                  type: integer
                  format: int64
                borrowedGpus:
                  description: GPUs held beyond the guarantee.
                  type: integer
                  format: int64
                nodes:
                  description: Fixed or Autoscaled, as it is stated or worked out.
                  type: string
                tree:
                  description: The pools above it from the top, and then its own name. Sort by this to see the tree.
                  type: string
                seen:
                  description: Its project and its model, once something in the cluster has had them.
                  type: array
                  x-kubernetes-list-type: atomic
                  items: {type: string}
                budgetUsedGpuHours:
                  description: GPU-hours used in the budget's present period.
                  type: number
                gpuDeviceClasses:
                  description: The operator's --gpu-device-classes.
                  type: array
                  x-kubernetes-list-type: atomic
                  items: {type: string}
                userFrom:
                  description: The operator's --user-from.
                  type: array
                  x-kubernetes-list-type: atomic
                  items: {type: string}
                projectFrom:
                  description: The operator's --project-from.
                  type: array
                  x-kubernetes-list-type: atomic
                  items: {type: string}
                saved:
                  description: What the operator needs to go on after a restart. Its form may change between versions.
                  type: object
                  properties:
                    at:
                      description: When this was saved.
                      type: string
                      format: date-time
                    users:
                      description: The GPUs that each user held lately.
                      type: array
                      x-kubernetes-list-type: atomic
                      maxItems: 500
                      items:
                        type: object
                        required: [name, gpus]
                        properties:
                          name:
                            description: The user.
                            type: string
                            maxLength: 600
                          gpus:
                            description: The recent mean.
                            type: number
                    teams:
                      description: The GPUs that each team of this pool borrowed lately.
                      type: array
                      x-kubernetes-list-type: atomic
                      maxItems: 500
                      items:
                        type: object
                        required: [name, gpus]
                        properties:
                          name:
                            description: The team.
                            type: string
                            maxLength: 600
                          gpus:
                            description: The recent mean.
                            type: number
                    promises:
                      description: The pods whose victims have gone, and for which those GPUs are kept.
                      type: array
                      x-kubernetes-list-type: atomic
                      maxItems: 500
                      items:
                        type: object
                        required: [uid, made_at, until, by_preemption]
                        properties:
                          uid: {description: The pod's UID., type: string, maxLength: 600}
                          made_at: {description: When they were evicted in Unix time., type: number}
                          until: {description: When the promise ends in Unix time., type: number}
                          by_preemption: {description: Or else by reclaim., type: boolean}
                          model: {description: The GPU model that it is to have., type: string, maxLength: 600}
                    refusals:
                      description: The pods whose eviction was refused. Their teams borrow nothing more meanwhile.
                      type: array
                      x-kubernetes-list-type: atomic
                      maxItems: 500
                      items:
                        type: object
                        required: [uid, until]
                        properties:
                          uid:
                            description: The pod's UID.
                            type: string
                            maxLength: 600
                          until:
                            description: When it may be tried again.
                            type: string
                            format: date-time
                    backoffs:
                      description: The teams that reclaim nothing for a while.
                      type: array
                      x-kubernetes-list-type: atomic
                      maxItems: 500
                      items:
                        type: object
                        required: [name, until]
                        properties:
                          name:
                            description: The team.
                            type: string
                            maxLength: 600
                          until:
                            description: When it may reclaim again.
                            type: string
                            format: date-time
                    guarantees:
                      description: A digest of this pool's guarantees, to tell when they change.
                      type: string
                    guaranteesSince:
                      description: When the guarantees last changed.
                      type: string
                      format: date-time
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
