# The virtual machine of a build. The template gives local.disk, local.disk_checksum, local.resize
# and local.mirrors.

packer {
  required_version = ">= 1.9.5"

  required_plugins {
    qemu = {
      source  = "github.com/hashicorp/qemu"
      version = ">= 1.0.9"
    }
  }
}

local "password" {
  expression = uuidv4()
  sensitive  = true
}

locals {
  # A nested machine may have a /dev/kvm that cannot run a guest. QEMU falls back if it is shut.
  has_kvm     = can(regex("\\b(vmx|svm)\\b", file("/proc/cpuinfo")))
  accelerator = local.has_kvm ? "kvm:tcg" : "tcg"

  # The guest has no route. Each host that it may reach is an address beside it, which socat relays.
  reachable = var.open_network ? [] : distinct(concat(local.mirrors, var.hosts))
  names     = distinct([for host in local.reachable : split(":", host)[0]])
  addresses = { for number, name in local.names : name => "10.0.2.${100 + number}" }
  relays = [
    for host in local.reachable :
    "guestfwd=tcp:${local.addresses[split(":", host)[0]]}:${split(":", host)[1]}-cmd:socat - TCP:${host}"
  ]
  network = concat(
    ["user,id=user.0,ipv6=off,restrict=${var.open_network ? "off" : "on"}"],
    ["hostfwd=tcp:127.0.0.1:{{ .SSHHostPort }}-:22"],
    local.relays,
  )

  # The first step and guest/seal.sh undo all of this.
  user_data = {
    preserve_hostname = true
    manage_etc_hosts  = false
    locale            = false
    ssh_genkeytypes   = ["ed25519"]
    ssh_pwauth        = true
    users = [{
      name              = "packer"
      plain_text_passwd = local.password
      lock_passwd       = false
      sudo              = "ALL=(ALL) NOPASSWD:ALL"
    }]
    bootcmd = concat(
      [
        "cp -p /etc/ssh/sshd_config /run/sshd_config.found",
        "systemctl stop --no-block apt-daily.timer apt-daily-upgrade.timer dnf-makecache.timer || true",
      ],
      [for name, address in local.addresses : "echo '${address} ${name} # packer' >> /etc/hosts"],
    )
  }
}

source "qemu" "image" {
  iso_url      = local.disk
  iso_checksum = local.disk_checksum
  disk_image   = true

  skip_resize_disk   = !local.resize
  disk_size          = local.resize ? var.size : null
  disk_discard       = "unmap"
  disk_detect_zeroes = "unmap"
  format             = "qcow2"
  output_directory   = var.output
  vm_name            = "${var.name}.qcow2"

  efi_boot          = true
  efi_firmware_code = var.firmware[0]
  efi_firmware_vars = var.firmware[1]
  cpus              = var.cpus
  memory            = var.memory_mib
  headless          = true
  disable_vnc       = true
  accelerator       = "none"
  qemuargs = [
    ["-machine", "q35,accel=${local.accelerator}"],
    ["-cpu", local.has_kvm ? "max" : var.emulated_cpu],
    ["-netdev", join(",", local.network)],
    ["-serial", "file:${abspath(var.output)}.console.log"],
  ]

  cd_label = "config-2"
  cd_content = {
    "openstack/latest/meta_data.json" = jsonencode({ uuid = "packer" })
    "openstack/latest/user_data"      = "#cloud-config\n${jsonencode(local.user_data)}"
  }

  ssh_username           = "packer"
  ssh_password           = local.password
  ssh_timeout            = "20m"
  ssh_handshake_attempts = 1000
  shutdown_command       = "touch /dev/shm/packer-done"
  shutdown_timeout       = "10m"
}
