# Targets: operator (the default) and worker. BASE is any image with Python 3.11 or later and pip.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
COPY . /source
RUN python3 -m venv --without-pip /opt/tpusystem \
 && python3 -m pip --python /opt/tpusystem/bin/python install --no-cache-dir \
      --constraint /source/constraints.txt "/source[operator]"

# It holds nothing of ours: the operator sends the agent. With `platform: cpu` libtpu is never loaded, and
# JAX=jax builds a smaller image without it.
FROM ${BASE} AS worker
ARG JAX="jax[tpu]"
COPY constraints.txt /tmp/
# Not in a virtual environment, so that a run can `pip install --user`.
RUN python3 -m pip install --no-cache-dir --constraint /tmp/constraints.txt "${JAX}" optax orbax-checkpoint \
 && rm /tmp/constraints.txt \
 && echo "worker:x:65532:65532::/home/worker:/bin/sh" >> /etc/passwd \
 && install -d -o 65532 -g 65532 /home/worker
ENV HOME=/home/worker PATH=/home/worker/.local/bin:${PATH}
WORKDIR /home/worker
USER 65532:65532

FROM ${BASE} AS operator
COPY --from=build /opt/tpusystem /opt/tpusystem
# Libraries may look up the name of their user.
RUN echo "tpusystem:x:65532:65532::/nonexistent:/usr/sbin/nologin" >> /etc/passwd
ENV PATH=/opt/tpusystem/bin:${PATH}
USER 65532:65532
ENTRYPOINT ["tpusystem-operator"]
