apiVersion: batch/v1
kind: CronJob
metadata:
  name: gpuledger-price-sync
  namespace: gpuledger-system
  labels: &labels
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/component: price-sync
    app.kubernetes.io/part-of: gpuledger
spec:
  schedule: 17 */6 * * *
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 18000
  jobTemplate:
    spec:
      # A try that fails changes nothing.
      backoffLimit: 2
      activeDeadlineSeconds: 1800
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
            - name: sync
              image: gpuledger:0.3.0
              args: [prices, sync]
              env:
                - name: GPULEDGER_DATABASE_URL
                  valueFrom:
                    secretKeyRef: {name: gpuledger-database, key: url}
                - name: GPULEDGER_PRICE_CATALOGS
                  value: >-
                    https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v8/aws/vms.csv
                    https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v8/gcp/vms.csv
                    https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v5/azure/vms.csv
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
