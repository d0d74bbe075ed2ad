# The library of operators: the comparison with all samples of PyTorch's own tests, and the table in the docs.

OPINFO_FLAGS ?= --samples 100000

test-operators: all
	PYTHONPATH=python $(WITH_FUSEC) -m harness.opinfo $(OPINFO_FLAGS)

operator-table:
	$(PYTHON) -m mk.operator_table

.PHONY: test-operators operator-table
