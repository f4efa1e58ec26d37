# Any UEFI cloud image of the Debian or RHEL families, made to boot in a VM and on metal:
#
#   packer build -var image=URL -var image_checksum=file:URL packer-templates/customize

variable "image" {
  type        = string
  description = "The path or URL of a qcow2 or raw cloud image."
}

variable "image_checksum" {
  type        = string
  description = "sha256:DIGEST, file:URL for a checksum file, or none."
}

locals {
  disk          = var.image
  disk_checksum = var.image_checksum
  resize        = var.size != ""
  # The RHEL family picks its mirrors from a list, and so needs open_network.
  mirrors = ["deb.debian.org:80", "deb.debian.org:443", "archive.ubuntu.com:80", "security.ubuntu.com:80"]
}
