# Gives Terraform the image that the pipeline has built, with its checksum and its boot profile.

terraform {
  required_providers {
    lostwax = {
      source = "lostwax.internal/lostwax/lostwax"
    }
  }
}

variable "results" {
  type        = string
  description = "The pipeline's --output. It has a SHA256SUMS only if the image has passed."
}

locals {
  built = regex("^(?P<digest>\\w+)  (?P<name>.+)\\.qcow2", file("${var.results}/SHA256SUMS"))
}

resource "lostwax_image" "built" {
  name         = "${local.built.name}-${substr(local.built.digest, 0, 8)}"
  source       = "${var.results}/${local.built.name}.qcow2"
  checksum     = local.built.digest
  boot_profile = file("${var.results}/boot-profile.json")
}

output "image" {
  value = lostwax_image.built.image_source
}
