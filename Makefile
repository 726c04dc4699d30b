PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
VIDEO := .venv/.video
LOWEST := .servers/lowest
NEWEST := .servers/newest
NEWEST_PYTHON ?= python3.14
SOURCE := __init__.py py.typed schemas learning labeling datasets features stages ledger messaging vendors monitoring transforms pipelines cli
LINKS := $(SOURCE:%=.dev/labelsieve/%)

# Beam imports PyTorch wherever it is installed, which takes far longer without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo kafka flink images test test-all test-flink-2 test-lowest test-newest lint lock

demo: $(READY)
	$(BIN)/labelsieve demo $(ARGS)

kafka: $(READY)
	$(BIN)/python -m tools.servers kafka $(ARGS)

flink: $(READY)
	$(BIN)/python -m tools.servers flink $(ARGS)

# Builds both images of deploy/Dockerfile and runs the job from them. Needs Linux, and Docker, Podman or Buildah.
images: $(READY)
	$(BIN)/python -m tools.images $(ARGS)

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow" $(ARGS)

test-all: $(VIDEO)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# The tests of Flink again, on a cluster of Flink 2.
test-flink-2: $(READY)
	FLINK_VERSION=2.1.3 $(BIN)/pytest -m flink $(ARGS)

# With the lowest versions that pyproject.toml allows, in an environment of its own. Needs uv.
test-lowest: | $(LINKS)
	uv venv --quiet --clear --python $(PYTHON) $(LOWEST)
	uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --all-extras -r pyproject.toml
	uv pip install --quiet --python $(LOWEST) --group dev
	PYTHONPATH=$(CURDIR)/.dev $(LOWEST)/bin/pytest -n 2 --dist loadfile -m "not slow" $(ARGS)

# The loop, the records and the readers on the newest Python, for which the lock files give other versions.
test-newest: | $(LINKS)
	$(NEWEST_PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/pip install --quiet --no-deps --no-compile -r requirements.lock
	$(NEWEST)/bin/pip install --quiet --no-deps -c requirements-video.lock av
	PYTHONPATH=$(CURDIR)/.dev $(NEWEST)/bin/pytest -n 2 --dist loadfile tests/test_loop.py tests/records/test_codecs.py \
		tests/inputs/test_reader.py tests/inputs/test_decoding.py -k "not lowest_version" $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra onnx --extra postgres --extra protobuf --extra s3 --group dev pyproject.toml -o requirements.lock
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra video -c requirements.lock pyproject.toml -o requirements-video.lock

# The folders install as `labelsieve.schemas` and so on. These links give editable installs and mypy that shape.
$(LINKS):
	@mkdir -p $(@D) && ln -s ../../$(@F) $@

$(READY): requirements.lock | $(LINKS)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation -e .
	touch $@

# PyTorch and its libraries take about 6 GB.
$(VIDEO): $(READY) requirements-video.lock
	$(BIN)/pip install --quiet --no-deps --no-compile -r requirements-video.lock
	touch $@
