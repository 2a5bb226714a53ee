from metaflow.metaflow_config_funcs import from_conf

GPULEDGER_URL = from_conf("GPULEDGER_URL", "http://gpuledger.gpuledger-system.svc:8080")
TOGGLE_DECOSPECS = ["gpuledger"]
