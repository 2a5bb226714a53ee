# One pod for each rule that pods.yaml leaves out. All names, ids and tokens are made up.
# Text that contains NEVER-STORE must reach no row and no log.

- name: metaflow-on-airflow
  note: Metaflow wins over Airflow and borrows nothing from it. Empty annotations give way to variables.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: metaflow-on-airflow
      namespace: team-x
      labels: {app.kubernetes.io/part-of: metaflow, dag_id: TrainFlow, task_id: other, try_number: '9'}
      annotations:
        metaflow/flow_name: TrainFlow
        metaflow/owner: ''
        metaflow/user: user-a
        metaflow/run_id: ''
        metaflow/parameters: NEVER-STORE-10
        metaflow/triggers: NEVER-STORE-11
    spec:
      restartPolicy: Never
      containers:
        - name: task
          image: 'example.com/task:1'
          args: [step train --split-index 12 --retry-count 1]
          env:
            - {name: METAFLOW_RUN_ID, value: airflow-3f9a}
            - {name: METAFLOW_STEP_NAME, value: train}
            - {name: METAFLOW_AIRFLOW_TASK_ID, value: airflow-77c1}
            - {name: METAFLOW_ATTEMPT_NUMBER, value: '1'}
          resources: {limits: {nvidia.com/gpu: '1'}}
  expect: {engine: metaflow, project: team-x, domain: null, username: user-a, workflow: TrainFlow, run_id: airflow-3f9a,
           step: train, task_id: airflow-77c1, attempt: 1, map_index: 12, gpus: 1}

- name: metaflow-unreadable-values
  note: 'A valueFrom, a shell variable and a template that was never filled in all give null. gpu=0 is no GPU.'
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: metaflow-unreadable-values
      namespace: team-x
      labels: {app.kubernetes.io/part-of: metaflow}
      annotations: {metaflow/flow_name: TrainFlow, metaflow/attempt: '{{retries}}'}
    spec:
      restartPolicy: Never
      containers:
        - name: task
          image: 'example.com/task:1'
          args: [step train --split-index $INDEX]
          env:
            - {name: METAFLOW_RUN_ID, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          resources: {limits: {nvidia.com/gpu: '0'}}
  expect: {engine: metaflow, project: team-x, domain: null, username: null, workflow: TrainFlow, run_id: null, step: null,
           task_id: null, attempt: null, map_index: null, gpus: 0}

- name: metaflow-parallel-worker
  note: A worker's index and task id come from the JobSet's labels.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: metaflow-parallel-worker
      namespace: team-x
      labels:
        app.kubernetes.io/part-of: metaflow
        jobset.sigs.k8s.io/jobset-name: js-5b21e0
        jobset.sigs.k8s.io/replicatedjob-name: worker
        jobset.sigs.k8s.io/job-index: '2'
      annotations: {metaflow/flow_name: TrainFlow, metaflow/control-task-id: '21553'}
    spec:
      restartPolicy: Never
      containers:
        - name: task
          image: 'example.com/task:1'
          args: [step fit --split-index $((MF_WORKER_REPLICA_INDEX + 1))]
          env:
            - {name: MF_WORLD_SIZE, value: '4'}
          resources: {limits: {nvidia.com/gpu: '1'}}
  expect: {engine: metaflow, project: team-x, domain: null, username: null, workflow: TrainFlow, run_id: null, step: null,
           task_id: 21553-worker-2, attempt: null, map_index: 3, gpus: 1}

- name: metaflow-parallel-on-argo
  note: There the control task's id is not on the pod.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: metaflow-parallel-on-argo
      namespace: team-x
      labels:
        app.kubernetes.io/part-of: metaflow
        jobset.sigs.k8s.io/jobset-name: js-5b21e0
        jobset.sigs.k8s.io/replicatedjob-name: worker
        jobset.sigs.k8s.io/job-index: '2'
        workflows.argoproj.io/workflow: trainflow-9qz4d
      annotations: {metaflow/flow_name: TrainFlow}
    spec:
      restartPolicy: Never
      containers:
        - name: task
          image: 'example.com/task:1'
          args: [step fit --split-index $((MF_WORKER_REPLICA_INDEX + 1))]
          env:
            - {name: MF_WORLD_SIZE, value: '4'}
          resources: {limits: {nvidia.com/gpu: '1'}}
  expect: {engine: metaflow, project: team-x, domain: null, username: null, workflow: TrainFlow, run_id: null, step: null,
           task_id: null, attempt: null, map_index: 3, gpus: 1}

- name: metaflow-sensor
  note: A trigger is no task.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: metaflow-sensor
      namespace: team-x
      labels: {app.kubernetes.io/part-of: metaflow, app.kubernetes.io/name: metaflow-sensor}
      annotations: {metaflow/flow_name: TrainFlow}
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: null, project: team-x, domain: null, username: null, workflow: null, run_id: null, step: null,
           task_id: null, attempt: null, map_index: null, gpus: 1}

- name: metaflow-label-alone
  note: With no flow name it is only a Job.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: metaflow-label-alone
      namespace: team-x
      labels: {app.kubernetes.io/part-of: metaflow, batch.kubernetes.io/job-name: cleanup-large}
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: job, project: team-x, domain: null, username: null, workflow: cleanup-large, run_id: cleanup-large,
           step: null, task_id: null, attempt: null, map_index: null, gpus: 1}

- name: flyte-v1-map-task
  note: With no name variables the labels serve. Without auth there is no identity.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: flyte-v1-map-task
      namespace: team-x
      labels:
        execution-id: f7q2
        node-id: n4
        project: speech
        domain: staging
        workflow-name: asr-wf
        task-name: map-fit
    spec:
      restartPolicy: Never
      containers:
        - {name: sidecar, image: 'example.com/task:1'}
        - name: task
          image: 'example.com/task:1'
          env:
            - {name: FLYTE_K8S_ARRAY_INDEX, value: '4'}
            - {name: FLYTE_ATTEMPT_NUMBER, value: '2'}
          resources: {limits: {nvidia.com/gpu: '1'}}
  expect: {engine: flyte, project: speech, domain: staging, username: null, workflow: asr-wf, run_id: f7q2, step: map-fit,
           task_id: n4, attempt: 2, map_index: 4, gpus: 1}

- name: flyte-v1-pytorch
  note: Flyte wins over the Training Operator. Colons after the second belong to the name.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: flyte-v1-pytorch
      namespace: team-x
      labels:
        execution-id: f7q3
        node-id: n0
        training.kubeflow.org/job-name: f7q3-n0-0
        training.kubeflow.org/replica-index: '1'
    spec:
      restartPolicy: Never
      containers:
        - name: task
          image: 'example.com/task:1'
          env:
            - {name: FLYTE_INTERNAL_EXECUTION_WORKFLOW, value: 'speech:staging:asr:wf'}
          resources: {limits: {nvidia.com/gpu: '1'}}
  expect: {engine: flyte, project: team-x, domain: null, username: null, workflow: 'asr:wf', run_id: f7q3, step: null,
           task_id: n0, attempt: null, map_index: null, gpus: 1}

- name: flyte-v2-older
  note: 'With no attempt label, the variable plus one. Version 1''s labels and index are not read.'
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: flyte-v2-older
      namespace: team-x
      labels: {flyte.org/run: rk4w, flyte.org/action: a0, project: other, task-name: fit}
    spec:
      restartPolicy: Never
      containers:
        - name: task
          image: 'example.com/task:1'
          env:
            - {name: FLYTE_ATTEMPT_NUMBER, value: '1'}
            - {name: FLYTE_K8S_ARRAY_INDEX, value: '3'}
          resources: {limits: {nvidia.com/gpu: '1'}}
  expect: {engine: flyte, project: team-x, domain: null, username: null, workflow: null, run_id: rk4w, step: fit,
           task_id: a0, attempt: 2, map_index: null, gpus: 1}

- name: half-an-engine
  note: Flyte v1 and Airflow each need two labels.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: half-an-engine
      namespace: team-x
      labels: {execution-id: f7q4, domain: staging, dag_id: nightly}
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: null, project: team-x, domain: null, username: null, workflow: null, run_id: null, step: null,
           task_id: null, attempt: null, map_index: null, gpus: 1}

- name: argo-template-and-creator
  note: Both labels are there only if podMetadata copies them.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: argo-template-and-creator
      namespace: team-x
      labels:
        workflows.argoproj.io/workflow: render-x7k2p
        workflows.argoproj.io/workflow-template: nightly-render
        workflows.argoproj.io/creator: user-b
      annotations:
        workflows.argoproj.io/node-name: render-x7k2p.fit(0)
        kubectl.kubernetes.io/last-applied-configuration: NEVER-STORE-12
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: argo, project: team-x, domain: null, username: user-b, workflow: nightly-render, run_id: render-x7k2p,
           step: fit, task_id: null, attempt: 0, map_index: null, gpus: 1}

- name: argo-nested-loops
  note: 'The last loop gives the index. Items may hold dots, colons and brackets.'
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: argo-nested-loops
      namespace: team-x
      labels: {workflows.argoproj.io/workflow: render-x7k2p}
      annotations:
        workflows.argoproj.io/node-name: 'render-x7k2p[0].outer(1:a.b)[2].fit(3:lr:0.01,key:[7].NEVER-STORE-13)'
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: argo, project: team-x, domain: null, username: null, workflow: render, run_id: render-x7k2p,
           step: fit, task_id: null, attempt: null, map_index: 3, gpus: 1}

- name: argo-retry-of-a-parent
  note: Only a number at the very end is this pod's attempt.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: argo-retry-of-a-parent
      namespace: team-x
      labels: {workflows.argoproj.io/workflow: render-x7k2p}
      annotations: {workflows.argoproj.io/node-name: 'render-x7k2p(1)[0].each(5:x)(2).fit'}
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: argo, project: team-x, domain: null, username: null, workflow: render, run_id: render-x7k2p,
           step: fit, task_id: null, attempt: null, map_index: 5, gpus: 1}

- name: argo-single-container
  note: 'Nothing is left for a step, although the workflow''s name has dots. A cron time is a generated ending.'
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: argo-single-container
      namespace: team-x
      labels: {workflows.argoproj.io/workflow: team.sync-1772409600}
      annotations: {workflows.argoproj.io/node-name: team.sync-1772409600(3)}
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: argo, project: team-x, domain: null, username: null, workflow: team.sync, run_id: team.sync-1772409600,
           step: null, task_id: null, attempt: 3, map_index: null, gpus: 1}

- name: kubeflow-loop-retry
  note: 'With no --pipeline_name, as Argo, but for the creator.'
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: kubeflow-loop-retry
      namespace: team-x
      labels:
        pipeline/runid: 6f1d
        workflows.argoproj.io/workflow: churn-b5n8t
        workflows.argoproj.io/creator: pipeline-runner
      annotations: {workflows.argoproj.io/node-name: 'churn-b5n8t.root.for-loop-1.iteration-item(2:2).fit.executor(1)'}
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: kubeflow, project: team-x, domain: null, username: null, workflow: churn, run_id: 6f1d, step: fit,
           task_id: null, attempt: 1, map_index: 2, gpus: 1}

- name: kubeflow-driver
  note: A step that is not called executor keeps its name. The flag can be in args.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: kubeflow-driver
      namespace: team-x
      labels: {pipeline/runid: 6f1e, workflows.argoproj.io/workflow: churn-b5n8v}
      annotations: {workflows.argoproj.io/node-name: churn-b5n8v.root.fit-driver}
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', args: [--pipeline_name, churn-model]}
  expect: {engine: kubeflow, project: team-x, domain: null, username: null, workflow: churn-model, run_id: 6f1e,
           step: fit-driver, task_id: null, attempt: null, map_index: null, gpus: 0}

- name: airflow-executor
  note: 'Annotations have the true values, and win over labels.'
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: airflow-executor
      namespace: team-x
      labels:
        dag_id: nightly
        task_id: group.embed-cut
        run_id: manual__2026-03-02T1015000000-1a2b3c4d5
        try_number: '2'
      annotations: {task_id: group.embed, run_id: 'manual__2026-03-02T10:15:00+00:00', map_index: '7'}
    spec:
      restartPolicy: Never
      containers:
        - name: task
          image: 'example.com/task:1'
          args: [--json-string, NEVER-STORE-14]
          resources: {limits: {nvidia.com/gpu: '1'}}
  expect: {engine: airflow, project: team-x, domain: null, username: null, workflow: nightly, run_id: 'manual__2026-03-02T10:15:00+00:00',
           step: group.embed, task_id: null, attempt: 2, map_index: 7, gpus: 1}

- name: dagster-step-retry
  note: The step key has the mapping key that the label lacks.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: dagster-step-retry
      namespace: team-x
      labels:
        dagster/run-id: 3c5a
        dagster/job: demand
        dagster/op: fit
        batch.kubernetes.io/job-name: dagster-step-9e107d9d372bb6826bd81d3542a419d6-2
    spec:
      restartPolicy: Never
      containers:
        - name: task
          image: 'example.com/task:1'
          env:
            - {name: DAGSTER_RUN_STEP_KEY, value: 'fit[eu]'}
          resources: {limits: {nvidia.com/gpu: '1'}}
  expect: {engine: dagster, project: team-x, domain: null, username: null, workflow: demand, run_id: 3c5a, step: 'fit[eu]',
           task_id: null, attempt: 2, map_index: null, gpus: 1}

- name: dagster-other-job
  note: Only a step's Job tells an attempt.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: dagster-other-job
      namespace: team-x
      labels:
        dagster/run-id: 3c5a
        dagster/job: demand
        dagster/op: fit
        batch.kubernetes.io/job-name: dagster-run-3c5a-1
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: dagster, project: team-x, domain: null, username: null, workflow: demand, run_id: 3c5a, step: fit,
           task_id: null, attempt: null, map_index: null, gpus: 1}

- name: ray-head
  note: 'Ray wins over a Job, and its head has no GPU. Only one generated ending is dropped.'
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: ray-head
      namespace: team-x
      labels: {ray.io/cluster: tune-x7k2p-6wq8n, ray.io/group: headgroup, batch.kubernetes.io/job-name: other}
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1'}
  expect: {engine: ray, project: team-x, domain: null, username: null, workflow: tune-x7k2p, run_id: tune-x7k2p-6wq8n,
           step: headgroup, task_id: null, attempt: null, map_index: null, gpus: 0}

- name: indexed-job
  note: Seven digits are no cron time.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: indexed-job
      namespace: team-x
      labels: {batch.kubernetes.io/job-name: shard-2954160}
      annotations: {batch.kubernetes.io/job-completion-index: '11', batch.kubernetes.io/job-index-failure-count: '2'}
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: job, project: team-x, domain: null, username: null, workflow: shard-2954160, run_id: shard-2954160,
           step: null, task_id: null, attempt: 2, map_index: 11, gpus: 1}

- name: numbers-that-do-not-parse
  note: Neither is a number that the ledger can hold.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: numbers-that-do-not-parse
      namespace: team-x
      labels: {dag_id: d, task_id: t, try_number: '1.5', map_index: '99999999999999999999'}
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: airflow, project: team-x, domain: null, username: null, workflow: d, run_id: null, step: t, task_id: null,
           attempt: null, map_index: null, gpus: 1}

- name: overrides
  note: A label or an annotation of ours wins over the engine.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: overrides
      namespace: team-x
      labels: {app.kubernetes.io/part-of: metaflow, gpuledger.io/project: billing}
      annotations:
        metaflow/flow_name: TrainFlow
        metaflow/project_name: vision
        metaflow/user: user-a
        gpuledger.io/user: user-b@example.com
    spec:
      restartPolicy: Never
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: metaflow, project: billing, domain: null, username: user-b@example.com, workflow: TrainFlow,
           run_id: null, step: null, task_id: null, attempt: null, map_index: null, gpus: 1}

- name: init-container-peak
  note: 'An init container adds to the sidecars before it (1 + 4), not to those after it.'
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: init-container-peak
      namespace: team-x
    spec:
      restartPolicy: Never
      initContainers:
        - {name: early, image: 'example.com/task:1', restartPolicy: Always, resources: {limits: {nvidia.com/gpu: '1'}}}
        - {name: warm-up, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '4'}}}
        - {name: late, image: 'example.com/task:1', restartPolicy: Always, resources: {limits: {nvidia.com/gpu: '2'}}}
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: null, project: team-x, domain: null, username: null, workflow: null, run_id: null, step: null,
           task_id: null, attempt: null, map_index: null, gpus: 5}

- name: containers-add-up
  note: App containers and sidecars (2 + 1 + 1) outweigh the init container.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: containers-add-up
      namespace: team-x
    spec:
      restartPolicy: Never
      initContainers:
        - {name: warm-up, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '3'}}}
        - name: server
          image: 'example.com/task:1'
          restartPolicy: Always
          resources: {limits: {nvidia.com/gpu: '1'}}
      containers:
        - {name: first, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '2'}}}
        - {name: second, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '1'}}}
  expect: {engine: null, project: team-x, domain: null, username: null, workflow: null, run_id: null, step: null,
           task_id: null, attempt: null, map_index: null, gpus: 4}

- name: each-resource-apart
  note: 'The peak is taken for each resource, and the peaks are added.'
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: each-resource-apart
      namespace: team-x
    spec:
      restartPolicy: Never
      initContainers:
        - {name: warm-up, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu: '2'}}}
      containers:
        - {name: task, image: 'example.com/task:1', resources: {limits: {amd.com/gpu: '1'}}}
  expect: {engine: null, project: team-x, domain: null, username: null, workflow: null, run_id: null, step: null,
           task_id: null, attempt: null, map_index: null, gpus: 3}

- name: mig-and-shared
  note: Each unit counts as one.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: mig-and-shared
      namespace: team-x
    spec:
      restartPolicy: Never
      containers:
        - {name: a, image: 'example.com/task:1', resources: {limits: {nvidia.com/mig-3g.40gb: '2'}}}
        - {name: b, image: 'example.com/task:1', resources: {limits: {nvidia.com/gpu.shared: '1'}}}
        - {name: c, image: 'example.com/task:1', resources: {limits: {nvidia.com/mig-1g.10gb.shared: '1'}}}
  expect: {engine: null, project: team-x, domain: null, username: null, workflow: null, run_id: null, step: null,
           task_id: null, attempt: null, map_index: null, gpus: 4}

- name: hami
  note: Megabytes and percentages are no GPUs.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: hami
      namespace: team-x
    spec:
      restartPolicy: Never
      containers:
        - name: task
          image: 'example.com/task:1'
          resources: {limits: {nvidia.com/gpu: '1', nvidia.com/gpumem: 3k, nvidia.com/gpucores: '25'}}
  expect: {engine: null, project: team-x, domain: null, username: null, workflow: null, run_id: null, step: null,
           task_id: null, attempt: null, map_index: null, gpus: 1}
