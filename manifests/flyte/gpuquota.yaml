# A template for Flyte's cluster resource manager, which renders it for every project and domain.
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata:
  name: "{{ project }}-{{ domain }}"
spec:
  match:
    namespaces: ["{{ namespace }}"]
  limit: "{{ projectQuotaGPU }}"
