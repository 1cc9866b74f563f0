# Each target does its own set-up. docs/architecture.md lists them.

BIN := .venv/bin
KERNELS := $(wildcard runtime/mien/kernels/* trainer/mien_trainer/kernels/*)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
RELEASES ?= bookworm trixie
HAS_APT := $(shell command -v apt-get)

# On a Pi, picamera2 works only with the system's Python and numpy, so pip may add to them but not replace them.
BOARD ?= $(and $(HAS_APT),$(filter aarch64 arm%,$(shell uname -m)))
ifneq ($(BOARD),)
PYTHON ?= /usr/bin/python3
SYSTEM = gcc libc6-dev libffi-dev python3-dev python3-venv python3-numpy python3-cffi python3-opencv python3-aiohttp \
	python3-av python3-pil $(if $(wildcard /etc/rpi-issue /etc/apt/sources.list.d/raspi.*),python3-picamera2)
VENV_OPTIONS := --system-site-packages
PINNED_NUMPY = numpy==$(shell $(PYTHON) -c "import numpy; print(numpy.__version__)")
RUN_REQUIREMENTS = -e '.[mqtt]' $(PINNED_NUMPY)
TEST_REQUIREMENTS = 'pytest>=9' pytest-xdist hypothesis gpiozero $(PINNED_NUMPY)
TESTS ?= tests/runtime tests/device
else
# The version in .python-version, or else the machine's own. The latter is asked for in another directory, since
# pyenv refuses to start any Python where that file names one that it lacks.
PRINT_EXECUTABLE := -c 'import sys; print(sys.executable)' 2>/dev/null
ifndef PYTHON
PYTHON := $(shell python$$(cat .python-version) $(PRINT_EXECUTABLE) || (cd / && python3 $(PRINT_EXECUTABLE)) || echo python3)
endif
CAN_BUILD := import ensurepip, os, shutil, sysconfig; \
	assert shutil.which("cc") and os.path.exists(sysconfig.get_path("include") + "/Python.h")
SYSTEM = $(if $(HAS_APT),$(shell $(PYTHON) -c '$(CAN_BUILD)' 2>/dev/null || echo gcc python3-dev python3-venv))
RUN_REQUIREMENTS := -e '.[video,mqtt]'
TEST_REQUIREMENTS := -e '.[test]'
TESTS ?= tests
endif

.PHONY: demo install test lint smoke-benchmarks wheels check-aarch64 check-armv7 peers service

demo: install
	$(BIN)/mien run demo

install: .venv/installed
	@$(BIN)/python scripts/print_unavailable.py

test: install .venv/tests-installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 -rs $(TESTS)

lint: .venv/tests-installed .venv/tools-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# instructions.py needs `make check-aarch64` first. The other two that are left out only serve as peers.
smoke-benchmarks: .venv/tests-installed
	grep -l __main__ benchmarks/*.py | grep -vE 'instructions|peers|opencv_haar' \
		| xargs -t -P 2 -I BENCHMARK $(BIN)/python BENCHMARK --smoke >/dev/null

# Bookworm's wheels also install on Trixie.
wheels: .venv/tools-installed
	$(BIN)/python -m build
	scripts/arm bookworm aarch64 wheel
	scripts/arm bookworm armv7 wheel

check-aarch64 check-armv7: check-%: install .venv/tools-installed
	set -e; for release in $(RELEASES); do \
		scripts/arm $$release $* wheel; \
		$(BIN)/python scripts/compare_platforms.py scripts/arm $$release $* python; \
	done

# MediaPipe 0.10.21 has no build for a Python after 3.12, and 1.x sends usage metrics.
PEERS_PYTHON ?= $(if $(HAS_APT),/usr/bin/python3,python3.12)
peers:
	$(if $(HAS_APT),scripts/apt-install python3-venv libgl1 libglib2.0-0)
	@$(PEERS_PYTHON) -c 'import sys; sys.exit(sys.version_info >= (3, 13) and "The peers need Python 3.12 or older: make peers PEERS_PYTHON=...")'
	$(PEERS_PYTHON) -m venv --clear .venv-peers
	.venv-peers/bin/pip install -q mediapipe==0.10.21 ai-edge-litert
	.venv-peers/bin/pip install -q --no-deps fer==25.10.3

SERVICE_USER = $(or $(SUDO_USER),$(shell id -un))
service: install
	sed 's|@USER@|$(SERVICE_USER)|; s|@UID@|$(shell id -u $(SERVICE_USER))|g; s|@CHECKOUT@|$(CURDIR)|' device/mien.service \
		| $(SUDO) tee /etc/systemd/system/mien.service >/dev/null
	$(SUDO) loginctl enable-linger $(SERVICE_USER)
	$(SUDO) systemctl daemon-reload
	$(SUDO) systemctl enable mien
	$(SUDO) systemctl restart mien

.venv/created:
	scripts/apt-install $(SYSTEM)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Mien needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV_OPTIONS) .venv
	@touch $@

# build_kernels.py and the fuzzer compile through setuptools, which a venv lacks from Python 3.12 on.
.venv/installed: .venv/created pyproject.toml build_kernels.py $(KERNELS)
	$(BIN)/pip install -q setuptools $(RUN_REQUIREMENTS)
	@touch $@

.venv/tests-installed: .venv/installed
	$(BIN)/pip install -q $(TEST_REQUIREMENTS)
	@touch $@

.venv/tools-installed: .venv/installed
	$(BIN)/pip install -q -e '.[tools]'
	@touch $@
