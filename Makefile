CARGO := scripts/cargo
VENV := build/venv/bin
HOST := --locked --workspace --exclude lostwax-thin
UEFI := --locked --package lostwax-thin --target x86_64-unknown-uefi --profile hypervisor
# Every file whose first line names a shell, the guests' boot scripts included.
SHELL_SCRIPTS = $(shell find .ci scripts lab/src -type f -exec \
	awk '/^\043(!.*[\/ ](ba)?sh$$| shellcheck shell=)/ { print FILENAME } { nextfile }' {} +)

# Cargo locks its output folder, and the end-to-end tests want the machine to themselves.
.NOTPARALLEL:
.PHONY: help demo test test-full test-unit build guests fuzz lint format setup lock clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

demo: build ## Deploy Debian to an emulated node through Ironic, and watch the hypervisor leave
	@build/bin/lostwax-lab demo

test: lint test-unit build ## Lint, types, unit tests and the core end-to-end tests
	$(VENV)/pytest lab/tests/api
	$(VENV)/pytest lab/tests/e2e -m "not full"

test-full: lint test-unit build guests ## The same with the slow end-to-end tests
	$(VENV)/pytest lab/tests/api
	$(VENV)/pytest lab/tests/e2e

test-unit: setup ## Rust and Python unit tests alone
	$(CARGO) test $(HOST)
	$(VENV)/pytest scripts/tests ironic-driver/tests/unit lab/tests/unit

build: setup ## Make build/lostwax.efi and the commands in build/bin
	$(CARGO) build $(UEFI) --target-dir target
	$(CARGO) build $(HOST) --release --bins --target-dir target
	@install -C -m 644 target/x86_64-unknown-uefi/hypervisor/lostwax.efi build/lostwax.efi
	@install -C -D target/release/lostwax-images build/bin/lostwax-images
	@install -C -D target/release/lostwax-load build/bin/lostwax-load
	@ln -sf ../venv/bin/lostwax-lab build/bin/lostwax-lab

guests: setup ## Make the lab's guest images now, not at their first use
	$(VENV)/python -m lostwax_lab.guests

fuzz: setup ## Run each fuzz target for a while
	@scripts/fuzz

lint: setup ## rustfmt, clippy, ruff, mypy and shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) clippy $(HOST) --all-targets -- -D warnings
	$(CARGO) clippy $(UEFI) -- -D warnings
	$(VENV)/ruff format --check
	$(VENV)/ruff check
	$(VENV)/mypy
	shellcheck --external-sources $(SHELL_SCRIPTS)

format: setup ## Reformat all Rust and Python
	$(CARGO) fmt --all
	$(VENV)/ruff check --select I --fix
	$(VENV)/ruff format

setup: ## Install what is missing: system packages, Rust, the Python environment
	@scripts/setup

lock: ## Update requirements.lock after a change to a pyproject.toml
	@scripts/lock

clean: ## Stop the lab and delete everything built
	@if [ -x $(VENV)/lostwax-lab ]; then $(VENV)/lostwax-lab down; fi
	rm -rf build target
