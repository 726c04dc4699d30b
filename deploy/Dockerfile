# From the repository's root:
#   docker build -f deploy/Dockerfile --target worker -t labelsieve-worker:0.4.0 .
#   docker build -f deploy/Dockerfile --target job -t labelsieve-job:0.4.0 .

# Runs `labelsieve workers`, and any other command that needs no Java.
FROM python:3.11-slim-bookworm AS worker
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/requirements.lock "/source[postgres,protobuf]" \
    && useradd --uid 9999 --create-home labelsieve
WORKDIR /home/labelsieve
USER 9999
ENTRYPOINT ["labelsieve"]
CMD ["workers"]

# Runs `labelsieve run --runner FlinkRunner`, which needs Beam's job server.
FROM worker AS job
USER root
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jdk-headless maven \
    && rm -rf /var/lib/apt/lists/*
USER 9999
# The runner for another version of Flink is fetched when the job starts.
ARG FLINK_VERSION=1.20
RUN python -c "from labelsieve.pipelines.flink import java, jvm; java.class_path(jvm.runner_for('$FLINK_VERSION'))" \
    && rm -rf .m2
CMD ["run", "--runner=FlinkRunner"]
