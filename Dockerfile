ARG BASE=python:3.11-slim

FROM ${BASE} AS build
# Optional parts, as pip spells them. For `gpuledger collect-batch`: --build-arg 'EXTRAS=[aws]'
ARG EXTRAS=""
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY operator operator
COPY crds crds
COPY manifests manifests
COPY migrations migrations
RUN python3 -m venv --without-pip /opt/gpuledger
RUN python3 -m pip --python /opt/gpuledger/bin/python install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"

FROM ${BASE}
COPY --from=build /opt/gpuledger /opt/gpuledger
ENV PATH=/opt/gpuledger/bin:$PATH PYTHONUNBUFFERED=1
# kopf asks for the user's name, and the UID has no entry in /etc/passwd.
ENV USER=gpuledger
# A number, because runAsNonRoot cannot check a name.
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["gpuledger"]
CMD ["run"]
