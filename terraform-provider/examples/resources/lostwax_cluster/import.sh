# By its name, whether Terraform or `openstack lostwax cluster create` has made it.
terraform import lostwax_cluster.mpi mpi
