# From the repository's root:
#   docker build -f deploy/Dockerfile --target worker -t labelsieve-worker:0.4.0 .
#   docker build -f deploy/Dockerfile --target job -t labelsieve-job:0.4.0 .
# `--build-arg EXTRAS=postgres,protobuf,s3` leaves out video, which takes several gigabytes.

# A Debian bookworm whose `python` and `pip` are those of Python 3.11.
ARG BASE=python:3.11-slim-bookworm

# Runs `labelsieve workers`, and any other command that needs no Java.
FROM $BASE AS worker
ARG EXTRAS=postgres,protobuf,s3,video
# The dependencies come first, so that a change of the code does not install them again.
COPY LICENSE __init__.py pyproject.toml requirements.lock requirements-video.lock /source/
RUN touch /source/README.md \
    && pip install --no-cache-dir "/source[$EXTRAS]" \
        --constraint /source/requirements.lock --constraint /source/requirements-video.lock \
    && useradd --uid 9999 --create-home labelsieve
COPY . /source/
RUN pip install --no-cache-dir --no-deps --force-reinstall /source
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
