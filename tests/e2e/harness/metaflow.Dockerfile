# What Metaflow needs of a task's image. It has neither Metaflow nor metaflow-gpuledger: both come in the code package.
FROM localhost/base
COPY constraints.txt /
RUN python3 -m venv /opt/task && /opt/task/bin/pip install --no-cache-dir --constraint /constraints.txt boto3 requests
ENV PATH=/opt/task/bin:/usr/bin:/bin METAFLOW_SKIP_INSTALL_DEPENDENCIES=1
# Nothing may ask for EC2's metadata, as boto3 and Metaflow's monitor of spot terminations would.
ENV AWS_EC2_METADATA_DISABLED=true METAFLOW_ENABLED_SIDECAR=""
