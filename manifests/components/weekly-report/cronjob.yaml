apiVersion: batch/v1
kind: CronJob
metadata:
  name: gpuledger-weekly-report
  namespace: gpuledger-system
  labels: &labels
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/component: weekly-report
    app.kubernetes.io/part-of: gpuledger
spec:
  schedule: 0 6 * * 1
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  # Later in the same week, --last-week still means the same days.
  startingDeadlineSeconds: 432000
  jobTemplate:
    spec:
      # A second try would mail everyone again.
      backoffLimit: 0
      activeDeadlineSeconds: 3600
      template:
        metadata:
          labels: *labels
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          nodeSelector:
            kubernetes.io/os: linux
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: report
              image: gpuledger:0.3.0
              args: [report, --last-week, --send]
              env:
                - name: GPULEDGER_DATABASE_URL
                  valueFrom:
                    secretKeyRef: {name: gpuledger-database, key: url}
              envFrom:
                - prefix: GPULEDGER_SMTP_
                  secretRef: {name: gpuledger-smtp}
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
