# The recorder's image. `make image` builds it.
ARG BASE=python:3.11-slim

FROM $BASE AS build
COPY . /source
RUN python3 -m pip install --no-cache-dir --target /opt/nemo-k8s \
    --constraint /source/constraints.txt '/source[recorder]'

FROM $BASE
COPY --from=build /opt/nemo-k8s /opt/nemo-k8s
ENV PATH=/opt/nemo-k8s/bin:$PATH \
    PYTHONPATH=/opt/nemo-k8s \
    NEMO_K8S_HOME=/data/record \
    # The recorder has several threads for each job, and glibc would give them an arena each.
    MALLOC_ARENA_MAX=2
USER 65532:65532
ENTRYPOINT ["nemo-k8s"]
CMD ["record"]
