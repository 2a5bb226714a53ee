# Sample pods and the ledger fields expected from each. All names, ids and tokens are made up.
# Text that contains NEVER-STORE must reach no row and no log.
- name: metaflow-job-foreach
  note: A foreach task in Metaflow's own Job. The index is only in the shell string, and the GPU is only a limit.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: t-3f9a1c2e-x7k2p-m4w8z
      namespace: metaflow-jobs
      labels:
        app.kubernetes.io/name: metaflow-task
        app.kubernetes.io/part-of: metaflow
        batch.kubernetes.io/job-name: t-3f9a1c2e-x7k2p
        job-name: t-3f9a1c2e-x7k2p
      annotations:
        metaflow/flow_name: TrainFlow
        metaflow/run_id: "1842"
        metaflow/step_name: train
        metaflow/task_id: "20417"
        metaflow/attempt: "0"
        metaflow/user: user-a
        metaflow/project_name: vision
        metaflow/branch_name: user.user-a
        metaflow/project_flow_name: vision.user.user-a.TrainFlow
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 432000
      containers:
        - name: train
          image: python:3.12
          command:
            - bash
            - -c
            - >-
              true && mkdir -p $PWD/.logs && (python -u flow.py --quiet step train --run-id 1842 --task-id 20417
              --input-paths ${METAFLOW_INPUT_PATHS_0} --split-index 3 --retry-count 0 --max-user-code-retries 0);
              c=$?; python -m metaflow.mflog.save_logs; exit $c
          env:
            - {name: METAFLOW_USER, value: user-a}
            - {name: METAFLOW_RUN_ID, value: "1842"}
            - {name: METAFLOW_SERVICE_HEADERS, value: '{"x-api-key": "NEVER-STORE-1"}'}
          resources:
            requests: {cpu: "4", memory: 16000M}
            limits: {nvidia.com/gpu: "1"}
  expect: {engine: metaflow, project: vision, domain: user.user-a, username: user-a, workflow: TrainFlow,
           run_id: "1842", step: train, task_id: "20417", attempt: 0, map_index: 3, gpus: 1}

- name: metaflow-on-argo
  note: Metaflow wins over Argo. The person is the owner, there is no task id, and the task is the second container.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: vision.prod.trainflow-9qz4d-train-2841907733
      namespace: metaflow-jobs
      labels:
        app.kubernetes.io/name: metaflow-task
        app.kubernetes.io/part-of: metaflow
        workflows.argoproj.io/workflow: vision.prod.trainflow-9qz4d
        workflows.argoproj.io/completed: "false"
      annotations:
        metaflow/flow_name: TrainFlow
        metaflow/run_id: argo-vision.prod.trainflow-9qz4d
        metaflow/step_name: train
        metaflow/attempt: "0"
        metaflow/user: argo-workflows
        metaflow/owner: user-b
        metaflow/project_name: vision
        metaflow/branch_name: prod
        metaflow/production_token: NEVER-STORE-2
        workflows.argoproj.io/node-id: vision.prod.trainflow-9qz4d-2841907733
        workflows.argoproj.io/node-name: vision.prod.trainflow-9qz4d.train
    spec:
      restartPolicy: Never
      initContainers:
        - {name: init, image: "argoproj/argoexec:v4.1.2", command: [argoexec, init]}
      containers:
        - {name: wait, image: "argoproj/argoexec:v4.1.2", command: [argoexec, wait]}
        - name: main
          image: python:3.12
          command:
            - /var/run/argo/argoexec
            - emissary
            - --
            - bash
            - -c
            - python flow.py step train --run-id argo-vision.prod.trainflow-9qz4d --task-id $METAFLOW_TASK_ID --retry-count 0
          env:
            - {name: METAFLOW_USER, value: argo-workflows}
            - {name: METAFLOW_OWNER, value: user-b}
            - {name: METAFLOW_PRODUCTION_TOKEN, value: NEVER-STORE-2}
          resources:
            limits: {nvidia.com/gpu: "4"}
  expect: {engine: metaflow, project: vision, domain: prod, username: user-b, workflow: TrainFlow,
           run_id: argo-vision.prod.trainflow-9qz4d, step: train, task_id: null, attempt: 0, map_index: null, gpus: 4}

- name: metaflow-parallel-control
  note: The control pod of a four-node @parallel step, in a flow with no @project. Its workers do not exist yet.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: js-5b21e0-control-0-0-h6v2n
      namespace: research
      labels:
        app.kubernetes.io/name: metaflow-task
        app.kubernetes.io/part-of: metaflow
        batch.kubernetes.io/job-name: js-5b21e0-control-0
        jobset.sigs.k8s.io/jobset-name: js-5b21e0
        jobset.sigs.k8s.io/replicatedjob-name: control
        jobset.sigs.k8s.io/job-index: "0"
        jobset.sigs.k8s.io/global-replicas: "4"
        jobset.sigs.k8s.io/restart-attempt: "0"
      annotations:
        metaflow/flow_name: PretrainFlow
        metaflow/run_id: "1907"
        metaflow/step_name: fit
        metaflow/control-task-id: "21553"
        metaflow/attempt: "0"
        metaflow/user: user-c
        batch.kubernetes.io/job-completion-index: "0"
    spec:
      restartPolicy: Never
      containers:
        - name: fit
          image: python:3.12
          command: [bash, -c, "python -u flow.py step fit --run-id 1907 --ubf-context $UBF_CONTEXT --split-index 0 --task-id 21553"]
          env:
            - {name: MF_WORLD_SIZE, value: "4"}
            - {name: MF_CONTROL_INDEX, value: "0"}
            - {name: UBF_CONTEXT, value: ubf_control}
          resources:
            limits: {nvidia.com/gpu: "8"}
  expect: {engine: metaflow, project: research, domain: null, username: user-c, workflow: PretrainFlow,
           run_id: "1907", step: fit, task_id: "21553", attempt: 0, map_index: 0, gpus: 8}

- name: flyte-v1-task
  note: The environment has the true workflow and task names; the labels have sanitised ones.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: a8x2kq7m9vbn4tz6wd5c-n1-0
      namespace: speech-production
      labels:
        project: speech
        domain: production
        execution-id: a8x2kq7m9vbn4tz6wd5c
        execution-identity: user-a
        workflow-name: asr-train-wf
        task-name: asr-fit-model
        node-id: n1
        interruptible: "false"
        shard-key: "17"
    spec:
      restartPolicy: Never
      containers:
        - name: a8x2kq7m9vbn4tz6wd5c-n1-0
          image: example.com/asr:1
          args: [pyflyte-execute, --resolver, flytekit.core.python_auto_container.default_task_resolver]
          env:
            - {name: FLYTE_INTERNAL_EXECUTION_WORKFLOW, value: "speech:production:asr.train_wf"}
            - {name: FLYTE_INTERNAL_EXECUTION_ID, value: a8x2kq7m9vbn4tz6wd5c}
            - {name: FLYTE_ATTEMPT_NUMBER, value: "0"}
            - {name: FLYTE_INTERNAL_TASK_NAME, value: asr.fit_model}
          resources:
            requests: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2"}
            limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2"}
  expect: {engine: flyte, project: speech, domain: production, username: user-a, workflow: asr.train_wf,
           run_id: a8x2kq7m9vbn4tz6wd5c, step: asr.fit_model, task_id: n1, attempt: 0, map_index: null, gpus: 2}

- name: flyte-v2-action
  note: A first attempt. Version 2 counts from 1, while the variable still counts from 0.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: rk4w9zq2m7-7hd2kx9c1v-0
      namespace: flyte
      labels:
        flyte.org/project: speech
        flyte.org/domain: development
        flyte.org/run: rk4w9zq2m7
        flyte.org/action: 7hd2kx9c1v
        project: speech
        domain: development
        run: rk4w9zq2m7
        action: 7hd2kx9c1v
        attempt: "1"
        task-name: gpu_env.fit
    spec:
      restartPolicy: Never
      containers:
        - name: rk4w9zq2m7-7hd2kx9c1v-0
          image: example.com/asr:2
          env:
            - {name: FLYTE_ATTEMPT_NUMBER, value: "0"}
            - {name: FLYTE_INTERNAL_TASK_NAME, value: gpu_env.fit}
          resources:
            requests: {nvidia.com/gpu: "1"}
            limits: {nvidia.com/gpu: "1"}
  expect: {engine: flyte, project: speech, domain: development, username: null, workflow: null,
           run_id: rk4w9zq2m7, step: gpu_env.fit, task_id: 7hd2kx9c1v, attempt: 1, map_index: null, gpus: 1}

- name: argo-loop-retry
  note: The second attempt of the third item of a loop, in a steps template.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: render-x7k2p-frame-1173529046
      namespace: studio
      labels:
        workflows.argoproj.io/workflow: render-x7k2p
        workflows.argoproj.io/completed: "false"
      annotations:
        workflows.argoproj.io/node-id: render-x7k2p-1173529046
        workflows.argoproj.io/node-name: render-x7k2p[1].frames(2:forest)(1)
    spec:
      restartPolicy: Never
      initContainers:
        - name: init
          image: argoproj/argoexec:v4.1.2
          command: [argoexec, init]
          env:
            - {name: ARGO_TEMPLATE, value: '{"name":"frame","inputs":{"parameters":[{"name":"key","value":"NEVER-STORE-3"}]}}'}
      containers:
        - {name: wait, image: "argoproj/argoexec:v4.1.2", command: [argoexec, wait]}
        - name: main
          image: example.com/render:1
          command: [/var/run/argo/argoexec, emissary, --, render, forest]
          resources:
            limits: {nvidia.com/gpu: "1"}
  expect: {engine: argo, project: studio, domain: null, username: null, workflow: render,
           run_id: render-x7k2p, step: frames, task_id: render-x7k2p-1173529046, attempt: 1, map_index: 2, gpus: 1}

- name: kubeflow-pipelines-task
  note: Kubeflow wins over Argo. The node is called executor, so the step is the part before it.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: churn-model-b5n8t-system-container-impl-3302918475
      namespace: growth
      labels:
        pipeline/runid: 6f1d2c3b-8a47-4e59-9b10-2c7d5e8f4a61
        pipelines.kubeflow.org/v2_component: "true"
        workflows.argoproj.io/workflow: churn-model-b5n8t
      annotations:
        workflows.argoproj.io/node-id: churn-model-b5n8t-3302918475
        workflows.argoproj.io/node-name: churn-model-b5n8t.root.fit-model.executor
    spec:
      restartPolicy: Never
      containers:
        - {name: wait, image: "argoproj/argoexec:v4.1.2", command: [argoexec, wait]}
        - name: main
          image: python:3.12
          command: [/var/run/argo/argoexec, emissary, --, /kfp-launcher/launch, --pipeline_name, churn-model,
                    --run_id, 6f1d2c3b-8a47-4e59-9b10-2c7d5e8f4a61, --executor_input, '{"inputs":"NEVER-STORE-4"}', --]
          resources:
            limits: {nvidia.com/gpu: "1"}
  expect: {engine: kubeflow, project: growth, domain: null, username: null, workflow: churn-model,
           run_id: 6f1d2c3b-8a47-4e59-9b10-2c7d5e8f4a61, step: fit-model, task_id: churn-model-b5n8t-3302918475,
           attempt: null, map_index: null, gpus: 1}

- name: airflow-pod-operator
  note: KubernetesPodOperator writes labels only, so the run id is the sanitised, hashed one.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: embed-4kd8s2xq
      namespace: search
      labels:
        dag_id: nightly_index
        task_id: embed
        run_id: scheduled__2026-03-02T0000000000-f26386c02
        try_number: "1"
        kubernetes_pod_operator: "True"
        airflow_version: 3.4.1
    spec:
      restartPolicy: Never
      containers:
        - name: base
          image: example.com/embed:1
          resources:
            limits: {nvidia.com/gpu: "1"}
  expect: {engine: airflow, project: search, domain: null, username: null, workflow: nightly_index,
           run_id: scheduled__2026-03-02T0000000000-f26386c02, step: embed, task_id: null, attempt: 1,
           map_index: null, gpus: 1}

- name: prefect-flow-run
  note: One pod runs the whole flow. It has no GPU, and is recorded because an engine owns it.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: amber-heron-t9c4w-r2j7f
      namespace: analytics
      labels:
        prefect.io/flow-run-id: 0b9c7e52-41d3-4f6a-8c25-7a3e9d1f6b48
        prefect.io/flow-run-name: amber-heron
        prefect.io/flow-name: score-leads
        prefect.io/deployment-name: hourly
        batch.kubernetes.io/job-name: amber-heron-t9c4w
    spec:
      restartPolicy: Never
      containers:
        - name: prefect-job
          image: prefecthq/prefect:3-python3.12
          args: [prefect, flow-run, execute]
          env:
            - {name: PREFECT_API_KEY, value: NEVER-STORE-5}
  expect: {engine: prefect, project: analytics, domain: null, username: null, workflow: score-leads,
           run_id: 0b9c7e52-41d3-4f6a-8c25-7a3e9d1f6b48, step: null, task_id: null, attempt: null,
           map_index: null, gpus: 0}

- name: dagster-step
  note: The first attempt of a step, so its Job's name has no number at the end.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: dagster-step-9e107d9d372bb6826bd81d3542a419d6-k5p2x
      namespace: forecasting
      labels:
        app.kubernetes.io/part-of: dagster
        app.kubernetes.io/component: step_worker
        dagster/job: demand_model
        dagster/op: fit
        dagster/run-id: 3c5a8f10-92be-4d77-a6e4-51f0b7c2d839
        dagster/code-location: models
        batch.kubernetes.io/job-name: dagster-step-9e107d9d372bb6826bd81d3542a419d6
    spec:
      restartPolicy: Never
      containers:
        - name: dagster
          image: example.com/models:1
          args: [dagster, api, execute_step]
          env:
            - {name: DAGSTER_RUN_JOB_NAME, value: demand_model}
            - {name: DAGSTER_RUN_STEP_KEY, value: fit}
          resources:
            limits: {amd.com/gpu: "1"}
  expect: {engine: dagster, project: forecasting, domain: null, username: null, workflow: demand_model,
           run_id: 3c5a8f10-92be-4d77-a6e4-51f0b7c2d839, step: fit, task_id: null, attempt: 0, map_index: null, gpus: 1}

- name: ray-worker
  note: A worker of the cluster that a RayJob made.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: tune-llm-6wq8n-gpu-group-worker-d4z7s
      namespace: research
      labels:
        ray.io/cluster: tune-llm-6wq8n
        ray.io/group: gpu-group
        ray.io/node-type: worker
        ray.io/is-ray-node: "yes"
    spec:
      initContainers:
        - {name: wait-gcs-ready, image: "rayproject/ray:2.46.0"}
      containers:
        - name: ray-worker
          image: rayproject/ray:2.46.0
          resources:
            requests: {nvidia.com/gpu: "2"}
            limits: {nvidia.com/gpu: "2"}
  expect: {engine: ray, project: research, domain: null, username: null, workflow: tune-llm,
           run_id: tune-llm-6wq8n, step: gpu-group, task_id: null, attempt: null, map_index: null, gpus: 2}

- name: pytorchjob-worker
  note: Three pods of four processes each, so the group's size is 3 and not WORLD_SIZE. The name has no generated ending.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: bert-large-worker-1
      namespace: language
      labels:
        training.kubeflow.org/job-name: bert-large
        training.kubeflow.org/operator-name: pytorchjob-controller
        training.kubeflow.org/replica-type: worker
        training.kubeflow.org/replica-index: "1"
    spec:
      restartPolicy: OnFailure
      containers:
        - name: pytorch
          image: example.com/bert:1
          env:
            - {name: WORLD_SIZE, value: "12"}
            - {name: RANK, value: "2"}
            - {name: PET_NPROC_PER_NODE, value: "4"}
            - {name: PET_NNODES, value: "3"}
          resources:
            limits: {nvidia.com/gpu: "4"}
  expect: {engine: kubeflow, project: language, domain: null, username: null, workflow: bert-large,
           run_id: bert-large, step: worker, task_id: null, attempt: null, map_index: 1, gpus: 4}

- name: jobset-after-restart
  note: JobSet wins over the Job under it. This is pod 2 of the second Job, after one restart.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: pretrain-workers-1-2-v8m5c
      namespace: hpc
      labels:
        jobset.sigs.k8s.io/jobset-name: pretrain
        jobset.sigs.k8s.io/replicatedjob-name: workers
        jobset.sigs.k8s.io/replicatedjob-replicas: "2"
        jobset.sigs.k8s.io/global-replicas: "2"
        jobset.sigs.k8s.io/job-index: "1"
        jobset.sigs.k8s.io/restart-attempt: "1"
        batch.kubernetes.io/job-name: pretrain-workers-1
        batch.kubernetes.io/job-completion-index: "2"
      annotations:
        batch.kubernetes.io/job-completion-index: "2"
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/pretrain:1
          resources:
            limits: {nvidia.com/gpu: "8"}
  expect: {engine: jobset, project: hpc, domain: null, username: null, workflow: pretrain,
           run_id: pretrain, step: workers, task_id: pretrain-workers-1, attempt: 1, map_index: 2, gpus: 8}

- name: cronjob-with-gpu-sidecar
  note: A CronJob's Job. The sidecar's GPU adds to the app container's.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: transcode-29541600-q6h9b
      namespace: media
      labels:
        batch.kubernetes.io/job-name: transcode-29541600
        job-name: transcode-29541600
    spec:
      restartPolicy: Never
      initContainers:
        - name: model-server
          image: example.com/serve:1
          restartPolicy: Always
          resources:
            limits: {nvidia.com/gpu: "1"}
      containers:
        - name: transcode
          image: example.com/transcode:1
          resources:
            limits: {nvidia.com/gpu: "2"}
  expect: {engine: job, project: media, domain: null, username: null, workflow: transcode,
           run_id: transcode-29541600, step: null, task_id: null, attempt: null, map_index: null, gpus: 3}

- name: bare-pod
  note: No engine. A project label alone does not make it Flyte's.
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: notebook
      namespace: sandbox
      labels: {project: side-quest}
    spec:
      containers:
        - name: notebook
          image: example.com/notebook:1
          resources:
            limits: {nvidia.com/gpu: "1"}
  expect: {engine: null, project: sandbox, domain: null, username: null, workflow: null,
           run_id: null, step: null, task_id: null, attempt: null, map_index: null, gpus: 1}
