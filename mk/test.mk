# Tests, linters and benchmarks. Nothing here installs anything: scripts/test.sh does.

PYTHON ?= $(firstword $(wildcard build/tools/python/bin/python) python3)
WITH_FUSEC = FUSEC=$(abspath $(BUILD)/fusec) $(PYTHON)
PYTEST = -m pytest -n $(shell nproc) --dist worksteal $(PYTEST_FLAGS)
FUZZ_SEED ?= 0
FUZZ_COUNT ?= 10000
FUZZ_SECONDS ?= 1200
EXAMPLE_FOLDERS = examples/kernels examples/engines examples/models examples/products examples/attention examples/gradients
PROGRAM_FOLDERS = $(EXAMPLE_FOLDERS) tests/cases
BENCH_FLAGS ?= $(EXAMPLE_FOLDERS) --peers eager,compile,autotune,xla

test: all unit-tests
	$(WITH_FUSEC) $(PYTEST)

test-all:
	ALL_PROGRAMS=1 $(MAKE) test

test-gpu: all
	$(WITH_FUSEC) -m harness check --gpu $(PROGRAM_FOLDERS)
	$(WITH_FUSEC) -m harness.sanitize $(PROGRAM_FOLDERS)
	$(WITH_FUSEC) -m pytest tests/gpu

update-goldens: all
	$(WITH_FUSEC) -m pytest tests/test_golden.py --update-goldens -k matches

fuzz: all
	CXX=clang++ $(WITH_FUSEC) -m harness.fuzz --seed $(FUZZ_SEED) --count $(FUZZ_COUNT) --out $(BUILD)/fuzz

bench: all
	$(WITH_FUSEC) -m bench $(BENCH_FLAGS) --out $(BUILD)/bench --json $(BUILD)/bench.json
	$(PYTHON) -m bench.report $(BUILD)/bench.json --svg $(BUILD)/bench.svg > $(BUILD)/bench.md

# libFuzzer targets. One named tests/fuzz/x_fuzzer.c starts from tests/fuzz/x/, or else from the .fus programs.
FUZZERS = $(patsubst tests/fuzz/%_fuzzer.c,%,$(wildcard tests/fuzz/*_fuzzer.c))

$(BUILD)/%_fuzzer: tests/fuzz/%_fuzzer.c $(LIBRARY_OBJECTS)
	$(CC) $(ALL_CFLAGS) -fsanitize=fuzzer $^ -o $@ $(LIBRARIES)

run-%-fuzzer: $(BUILD)/%_fuzzer
	@mkdir -p $(BUILD)/$*_corpus
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=25 -close_fd_mask=2 -artifact_prefix=$(BUILD)/$*- $(BUILD)/$*_corpus \
	  $(or $(wildcard tests/fuzz/$*/),$(PROGRAM_FOLDERS))

fuzz-parsers:
	$(MAKE) BUILD=$(BUILD)/fuzzers CC=clang \
	  CFLAGS="-O1 -g -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all" $(FUZZERS:%=run-%-fuzzer)

# A test may fail here only because of the instrumentation, so the report is printed either way.
coverage:
	$(MAKE) BUILD=$(BUILD)/coverage CFLAGS="-O0 -g --coverage" all unit-tests
	find $(BUILD)/coverage -name '*.gcda' -delete
	-$(MAKE) BUILD=$(BUILD)/coverage CFLAGS="-O0 -g --coverage" test-all
	gcov -n $(SOURCES:src/%.c=$(BUILD)/coverage/objects/%.o) | awk -f scripts/coverage.awk

C_FILES = $(shell git ls-files '*.c' '*.h' '*.cuh' '*.cpp' ':!tests/golden')
TIDIED = $(addprefix tidy/,$(SOURCES) $(UNIT_SOURCES) $(wildcard tests/fuzz/*.c))

lint: lint-format lint-python lint-warnings $(TIDIED)

lint-format:
	clang-format --dry-run -Werror $(C_FILES)

lint-python:
	$(PYTHON) -m ruff check --quiet
	$(PYTHON) -m ruff format --quiet --diff
	$(PYTHON) -m mypy harness bench $(wildcard python/fusec)

# clang's warnings are errors in the build that tests/test_sanitizers.py makes.
lint-warnings:
	$(MAKE) WARNINGS="$(WARNINGS) -Werror" all unit-tests

# The analyser's default budget of paths would take minutes.
$(TIDIED): tidy/%: | lint-warnings
	clang-tidy --quiet $* -- $(ALL_CFLAGS) -fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=15000

.PRECIOUS: $(BUILD)/%_fuzzer
.PHONY: test test-all test-gpu update-goldens fuzz bench fuzz-parsers coverage lint lint-format lint-python lint-warnings $(TIDIED)
