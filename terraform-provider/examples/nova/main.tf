# For a tenant of Nova, who has no rights in Ironic. A Lostwax flavor is all that it takes.

terraform {
  required_providers {
    openstack = {
      source = "terraform-provider-openstack/openstack"
    }
  }
}

provider "openstack" {}

variable "flavor" {
  type        = string
  description = "A flavor whose resource class is that of the cloud's Lostwax nodes."
}

variable "image" {
  type        = string
  description = "A whole-disk UEFI image in Glance."
}

variable "network" {
  type = string
}

variable "ssh_key_file" {
  type = string
}

resource "openstack_compute_keypair_v2" "web" {
  name       = "web"
  public_key = trimspace(file(var.ssh_key_file))
}

resource "openstack_compute_instance_v2" "web" {
  name         = "web"
  flavor_name  = var.flavor
  image_name   = var.image
  key_pair     = openstack_compute_keypair_v2.web.name
  config_drive = true

  network {
    name = var.network
  }
}

output "address" {
  value = openstack_compute_instance_v2.web.access_ip_v4
}
