variable "cluster_image" {
  type = string
}

variable "cluster_subnet" {
  type = string
}

resource "lostwax_cluster" "mpi" {
  name           = "mpi"
  size           = 2
  image          = var.cluster_image
  resource_class = "compute"
  subnet         = var.cluster_subnet
  ssh_keys       = [file("~/.ssh/id_ed25519.pub")]
}

# For mpiexec's -hosts.
output "hosts" {
  value = join(",", lostwax_cluster.mpi.members[*].address)
}
