variable "name" {
  type        = string
  default     = "image"
  description = "The result is NAME.qcow2."

  validation {
    condition     = can(regex("^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$", var.name))
    error_message = "A name has up to 128 letters, digits, dots, _ and -."
  }
}

variable "output" {
  type        = string
  default     = "packer-output"
  description = "A new folder for the result. The guest's console goes to OUTPUT.console.log."
}

variable "size" {
  type        = string
  default     = ""
  description = "The disk's size, such as 4G. By default 2G for the Debian base, and else the source's."

  validation {
    condition     = can(regex("^([1-9][0-9]*[MG])?$", var.size))
    error_message = "Write the size like 4G or 3500M."
  }
}

variable "packages" {
  type        = list(string)
  default     = []
  description = "Packages to install."

  validation {
    condition     = !contains([for name in var.packages : can(regex("^[A-Za-z0-9@][A-Za-z0-9+._:=~/-]*$", name))], false)
    error_message = "Give each package as an entry of its own, with no spaces or options."
  }
}

variable "mariadb_plugin" {
  type        = string
  default     = ""
  description = "The path of mariadb-plugin-lostwax_*.deb, to install with its version of MariaDB. By default neither is."

  validation {
    condition     = can(regex("^$|^[^*?]+\\.(?i:deb)$", var.mariadb_plugin))
    error_message = "Give the path of the .deb that scripts/mariadb-engine leaves in build/mariadb, with no wildcard."
  }
}

variable "files" {
  type        = map(string)
  default     = {}
  description = "For each path in the image, the file or folder to put there."

  validation {
    condition     = !contains([for path in keys(var.files) : can(regex("^/.*[^/]$", path))], false)
    error_message = "Each key of files is a full path in the image, such as /etc/motd."
  }
}

variable "scripts" {
  type        = list(string)
  default     = []
  description = "Scripts to run as root, after the packages and the files."
}

variable "environment" {
  type        = map(string)
  default     = {}
  description = "Variables for the package manager and the scripts, such as http_proxy."
}

variable "apt_settings" {
  type        = string
  default     = ""
  description = "Lines of apt.conf for the build alone. The pipeline passes on this machine's about a mirror's freshness."
}

variable "hosts" {
  type        = list(string)
  default     = []
  description = "HOST:PORT that the guest may reach, besides the package mirror."

  validation {
    condition     = !contains([for host in var.hosts : can(regex("^[A-Za-z][A-Za-z0-9.-]*:[0-9]+$", host))], false)
    error_message = "Write each host by name and with its port, like files.example.org:443."
  }
}

variable "open_network" {
  type        = bool
  default     = false
  description = "Let the guest reach whatever this machine can."
}

variable "cpus" {
  type    = number
  default = 2
}

variable "emulated_cpu" {
  type        = string
  default     = "Nehalem"
  description = "QEMU's model where there is no KVM. RHEL 10 needs max, which is slower."
}

variable "memory_mib" {
  type    = number
  default = 2048
}

variable "firmware" {
  type        = list(string)
  default     = ["/usr/share/OVMF/OVMF_CODE_4M.fd", "/usr/share/OVMF/OVMF_VARS_4M.fd"]
  description = "OVMF's code and variables."
}
