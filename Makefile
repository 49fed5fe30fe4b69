# Every target does its own set-up, all inside build/. docs/development.md describes them.

TORCH ?=
WORKERS ?= 2
PARTS ?= 40
SANITIZERS ?= thread address
DRIVERS ?= all
DRIVER_TESTS ?= tests/tour.py
CASES ?= launch|model/mlp

ENV := build/env
PYTHON := $(ENV)/bin/python
APPS := build/apps
# Lavapipe takes longer to optimize a kernel than a test takes to run it. `test-drivers` leaves its optimizer on.
TESTING := TORCH_VK_VALIDATE=1 GALLIVM_PERF=nopt OMP_NUM_THREADS=1
PYTEST := $(TESTING) $(PYTHON) -m pytest
CPP_FILES = $(shell find csrc tests -name '*.cpp' -o -name '*.h' -o -name '*.glsl')

HOST_PYTHON := $(shell command -v python3)
export PATH := $(CURDIR)/$(ENV)/bin:$(PATH)
export PYTHONNOUSERSITE := 1
export PIP_ROOT_USER_ACTION := ignore
export CMAKE_CXX_COMPILER_LAUNCHER := ccache
# ccache needs these to work with precompiled headers, and without a second pass of the preprocessor.
export CCACHE_SLOPPINESS := pch_defines,time_macros,include_file_mtime,include_file_ctime
export CCACHE_DEPEND := 1

.PHONY: build demo test test-full test-runtime test-sanitizers test-drivers test-compilers test-models test-apps test-versions test-windows test-macos benchmark wheel lint format clean
.NOTPARALLEL:

build: build/dev/build.ninja $(ENV)/.installed
	$(ENV)/bin/cmake --build build/dev --target torch_vk
	$(PYTHON) -m compileall -q src

demo: build
	$(PYTHON) examples/super_resolution.py --output build/super_resolution.png $(ARGS)

test: build test-runtime
	$(PYTEST) -n $(WORKERS) $(ARGS)
	TORCH_VK_DISABLE=all $(PYTEST) -n $(WORKERS) tests/kernels tests/ops --ignore-glob '*/test_tilings.py' $(ARGS)
	TORCH_VK_DISABLE=short_unrolling $(PYTEST) tests/kernels/test_unrolling.py $(ARGS)

# In parts, because a process keeps its kernels, and lavapipe takes 2 MB for each. Pytest's status 5 is an empty part.
test-full: build test-runtime
	failed=; for part in $$(seq $(PARTS)); do \
	  $(PYTEST) -n $(WORKERS) --full --part $$part/$(PARTS) $(ARGS) || [ $$? = 5 ] || failed="$$failed $$part"; \
	done; [ -z "$$failed" ] || { echo "Parts that failed:$$failed"; false; }
	$(PYTEST) -m large tests/kernels/test_large.py

test-runtime: build/dev/build.ninja
	$(ENV)/bin/cmake --build build/dev --target runtime_tests
	TORCH_VK_VALIDATE=1 build/dev/tests/runtime/runtime_tests --gtest_brief

# The driver is not instrumented, so the thread sanitizer would take its own synchronization for races.
test-sanitizers: $(SANITIZERS:%=build/sanitize-%/build.ninja)
	set -e; for folder in $(^D); do \
	  $(ENV)/bin/cmake --build $$folder --target runtime_tests; \
	  TSAN_OPTIONS=ignore_noninstrumented_modules=1 LSAN_OPTIONS=suppressions=tests/runtime/leaks.txt \
	    $$folder/tests/runtime/runtime_tests --gtest_brief; \
	done

test-drivers: build
	OMP_NUM_THREADS=1 $(PYTHON) scripts/test_drivers.py $(DRIVERS) -n $(WORKERS) $(DRIVER_TESTS) $(ARGS)

test-compilers: build build/mesa/.unpacked
	$(PYTHON) -m pytest tests/compilers/check_compilers.py $(ARGS)

test-models: build
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest -n $(WORKERS) -m pretrained $(ARGS)

test-apps: build $(APPS)/.installed
	$(TESTING) $(APPS)/bin/python -m pytest -n $(WORKERS) tests/apps $(ARGS)

test-versions: $(ENV)/.created
	GALLIVM_PERF=nopt OMP_NUM_THREADS=1 $(PYTHON) scripts/test_versions.py -n $(WORKERS) $(ARGS) --torch $(TORCH)

test-windows test-macos: test-%: $(ENV)/.created
	$(PYTHON) scripts/test_$*.py $(TORCH)

benchmark: build
	$(PYTHON) benchmarks/speed.py '$(CASES)' --peer cpu $(ARGS)

wheel: $(ENV)/.created
	$(PYTHON) scripts/build_wheel.py $(TORCH)

lint: $(ENV)/.created
	@$(ENV)/bin/clang-format --dry-run --Werror $(CPP_FILES)
	$(ENV)/bin/ruff format --check
	$(ENV)/bin/ruff check
	$(ENV)/bin/mypy
	$(ENV)/bin/actionlint .github/workflows/*.yml
	scripts/tidy.sh

format: $(ENV)/.created
	@$(ENV)/bin/clang-format -i $(CPP_FILES)
	$(ENV)/bin/ruff check --fix-only
	$(ENV)/bin/ruff format

clean:
	rm -rf $(APPS) build/compilers build/cross build/dev build/drivers build/mesa build/sanitize-* build/tidy build/pytorch build/wheel dist src/torch_vk/*.so

$(ENV)/.created: environment.yml
	$(or $(HOST_PYTHON),python3) scripts/create_environment.py $< $(ENV)
	touch $@

# Points the environment at src/, where the build puts the library, and registers the autoload entry point.
$(ENV)/.installed: pyproject.toml $(ENV)/.created
	$(PYTHON) -m pip install --quiet --no-build-isolation --no-deps --editable . \
	  --config-settings wheel.cmake=false --config-settings editable.mode=inplace
	touch $@

# A virtual environment on top of the main one, whose PyTorch it keeps.
$(APPS)/.installed: tests/apps/requirements.txt tests/apps/requirements-alone.txt $(ENV)/.created
	$(PYTHON) -m venv --clear --system-site-packages --without-pip $(APPS)
	$(APPS)/bin/python -m pip install --quiet --no-compile -r tests/apps/requirements.txt
	$(APPS)/bin/python -m pip install --quiet --no-compile --no-deps -r tests/apps/requirements-alone.txt
	touch $@

build/mesa/.unpacked: scripts/unpack_mesa.py | $(ENV)/.created
	$(PYTHON) $< $(@D)
	touch $@

build/dev/build.ninja: $(ENV)/.created
	$(ENV)/bin/cmake -S . -B build/dev -G Ninja -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$(CURDIR)/$(PYTHON)"
	touch $@

build/sanitize-%/build.ninja: $(ENV)/.created
	$(ENV)/bin/cmake -S . -B $(@D) -G Ninja -DPython_EXECUTABLE="$(CURDIR)/$(PYTHON)" \
	  -DCMAKE_CXX_COMPILER="$(CURDIR)/$(ENV)/bin/clang++-22" -DCMAKE_CXX_FLAGS="-fsanitize=$* -gline-tables-only"
	touch $@
