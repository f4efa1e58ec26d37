CARGO := scripts/cargo
GO := scripts/go
VENV := build/venv/bin
HOST := --locked --workspace --exclude lostwax-thin
UEFI := --locked --package lostwax-thin --target x86_64-unknown-uefi --profile hypervisor
PROGRAMS := images board backend channel tables middleware load card board-load
PLATFORMS := linux_amd64 linux_arm64 darwin_amd64 darwin_arm64 windows_amd64
export CHECKPOINT_DISABLE := 1
CXX_FILES = $(wildcard $(addprefix hypervisor/middleware/mariadb/*/*.,cc h))
# Every file whose first line names a shell, the guests' boot scripts included.
SHELL_SCRIPTS = $(shell find .ci scripts lab/src packaging packer-templates -type f -exec \
	awk '/^\043(!.*[\/ ](ba)?sh$$| shellcheck shell=)/ { print FILENAME } { nextfile }' {} +)

# Cargo locks its output folder, and the end-to-end tests want the machine to themselves.
.NOTPARALLEL:
.PHONY: help demo test test-full test-unit build provider bochs engine packer mirror dist fresh docs guests fuzz lint format setup lock clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

demo: build ## Deploy Debian to an emulated node through Ironic, and watch the hypervisor leave
	@build/bin/lostwax-lab demo

test: lint test-unit build provider bochs ## Lint, types, unit tests and the core end-to-end tests
	$(VENV)/pytest lab/tests/api
	$(VENV)/pytest lab/tests/sql -m "not full"
	$(VENV)/pytest lab/tests/e2e -m "not full"

test-full: lint test-unit build provider bochs guests dist ## The same with the slow end-to-end tests, OpenStack's, Packer's and the release's
	@scripts/setup-tools --full
	@scripts/apt-install dpdk-dev openvswitch-switch-dpdk
	$(VENV)/pytest lab/tests/api
	$(VENV)/pytest lab/tests/sql
	$(VENV)/pytest lab/tests/e2e
	$(VENV)/pytest lab/tests/openstack
	$(VENV)/pytest lab/tests/templates
	$(VENV)/pytest lab/tests/release

test-unit: setup ## Rust, Go, C++ and Python unit tests alone
	$(CARGO) test $(HOST)
	$(GO) test ./...
	scripts/mariadb-engine --test
	$(VENV)/pytest -n 2 scripts/tests ironic-driver/tests/unit lab/tests/unit

build: setup ## Make build/lostwax.efi and the commands in build/bin
	scripts/hypervisor
	$(CARGO) build $(HOST) --release --bins --target-dir target
	@install -C -D -t build/bin $(PROGRAMS:%=target/release/lostwax-%)
	@ln -sf ../venv/bin/lostwax-lab build/bin/lostwax-lab

provider: ## Make the Terraform provider for the lab, and install Terraform
	@scripts/setup-tools
	@scripts/mirror build/terraform-mirror linux_amd64

bochs: setup ## Compile the emulator of the lab's Intel nodes
	@scripts/bochs

engine: setup ## Make MariaDB's storage engine and its package in build/mariadb
	@scripts/mariadb-engine

packer: ## Install Packer and its qemu plug-in
	@scripts/packer version

mirror: ## Write the Terraform provider for every platform to dist/terraform-mirror
	@rm -rf dist/terraform-mirror
	@scripts/mirror dist/terraform-mirror $(PLATFORMS)

dist: build mirror ## Write a whole release to dist/: packages, wheels, the provider, checksums
	@scripts/mariadb-engine
	@find dist -maxdepth 1 -type f -delete
	@scripts/dist dist

fresh: ## As root: run the demo and the tests in a new Debian system, or only STEPS
	@scripts/fresh-root $(STEPS)

docs: ## Generate the provider's reference from its schema and examples
	@scripts/setup-tools
	PATH=$(CURDIR)/build/terraform/bin:$$PATH $(GO) generate

guests: engine ## Make the lab's guest images now, not at their first use
	$(VENV)/python -m lostwax_lab.guests

fuzz: setup ## Run each fuzz target for a while
	@scripts/fuzz

lint: setup ## The formatters and linters of every language, and mypy
	@scripts/setup-tools
	$(CARGO) fmt --all --check
	$(CARGO) clippy $(HOST) --all-targets -- -D warnings
	$(CARGO) clippy $(UEFI) -- -D warnings
	! $(GO) gofmt -l . | grep .
	$(GO) vet ./...
	clang-format --dry-run --Werror $(CXX_FILES)
	scripts/mariadb-engine --if-offered
	build/terraform/bin/terraform fmt -check -recursive terraform-provider/examples packer-templates/terraform
	scripts/packer fmt -check -diff -recursive packer-templates
	scripts/packer validate packer-templates/debian
	scripts/packer validate -var image=any.qcow2 -var image_checksum=none packer-templates/customize
	build/actionlint/bin/actionlint packer-templates/ci/github-actions.yml
	$(VENV)/ruff format --check
	$(VENV)/ruff check
	$(VENV)/mypy
	$(VENV)/lint-imports --no-cache --no-logo
	shellcheck --external-sources $(SHELL_SCRIPTS)

format: setup ## Reformat all Rust, Go, C++ and Python
	$(CARGO) fmt --all
	$(GO) gofmt -w .
	clang-format -i $(CXX_FILES)
	$(VENV)/ruff check --select I --fix
	$(VENV)/ruff format

setup: ## Install what is missing: system packages, Rust, the Python environment
	@scripts/setup

lock: ## Update requirements.lock after a change to a pyproject.toml
	@scripts/lock

clean: ## Stop the lab and delete everything built
	@if [ -x $(VENV)/lostwax-lab ]; then $(VENV)/lostwax-lab down; fi
	rm -rf build dist target
