# Debian from nothing but its package mirror. The first build makes the disk that the second boots:
#
#   packer build -parallel-builds=1 packer-templates/debian

variable "suite" {
  type    = string
  default = "bookworm"
}

variable "mirror" {
  type    = string
  default = "http://deb.debian.org/debian"
}

variable "security_mirror" {
  type    = string
  default = "http://deb.debian.org/debian-security"
}

locals {
  disk          = "${abspath(var.output)}.seed.raw"
  disk_checksum = "none"
  resize        = false
  mirrors = [
    for url in [for each in [var.mirror, var.security_mirror] : regex("^(https?)://(?:[^/]*@)?([A-Za-z0-9.-]+):?([0-9]*)", each)] :
    "${url[1]}:${url[2] != "" ? url[2] : url[0] == "https" ? 443 : 80}"
  ]
}

source "null" "seed" {
  communicator = "none"
}

build {
  sources = ["source.null.seed"]

  provisioner "shell-local" {
    script = "${path.root}/../seed/make-seed"
    env = {
      APT_SETTINGS    = var.apt_settings
      DISK            = local.disk
      SIZE            = var.size == "" ? "2G" : var.size
      SUITE           = var.suite
      MIRROR          = var.mirror
      SECURITY_MIRROR = var.security_mirror
    }
  }
}
