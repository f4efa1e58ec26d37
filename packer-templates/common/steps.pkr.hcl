# What happens in the guest.

locals {
  stage   = "/var/tmp/packer"
  as_root = "sudo env APT_CONFIG=${local.stage}/apt.conf {{ .Vars }} {{ .Path }}"
  uploads = [for path, source in var.files : { folder = sha1(path), path = path, source = source }]
  plugins = compact([var.mariadb_plugin])
  # A deleted file can outlast the trim, so an image without the plug-in never gets these.
  plugin_files = var.mariadb_plugin == "" ? {} : {
    "plugin.deb"       = var.mariadb_plugin
    "guest/mariadb.sh" = "${path.root}/../options/mariadb.sh"
  }
}

build {
  sources = ["source.qemu.image"]

  provisioner "shell" {
    inline = [
      "sudo cloud-init status --wait >/dev/null || true",
      # This connection stays, and a user's own settings come later.
      "sudo cp -p /run/sshd_config.found /etc/ssh/sshd_config",
      "sudo rm -f /etc/ssh/sshd_config.d/50-cloud-init.conf",
      "mkdir -p ${local.stage} && cd ${local.stage}",
      "echo '${base64encode(var.apt_settings)}' | base64 --decode >apt.conf",
      "mkdir guest ${join(" ", local.uploads[*].folder)}",
    ]
  }

  provisioner "file" {
    source      = "${path.root}/../guest/"
    destination = "${local.stage}/guest"
  }

  dynamic "provisioner" {
    labels   = ["file"]
    for_each = local.plugin_files
    content {
      source      = provisioner.value
      destination = "${local.stage}/${provisioner.key}"
    }
  }

  provisioner "shell" {
    # The plug-in is first, so that the user's packages meet its version of MariaDB.
    inline = concat(
      [for _ in local.plugins : "sh ${local.stage}/guest/mariadb.sh ${local.stage}/plugin.deb"],
      ["sh ${local.stage}/guest/packages.sh ${join(" ", formatlist("'%s'", var.packages))}"],
    )
    env             = var.environment
    execute_command = "chmod +x {{ .Path }} && ${local.as_root}"
  }

  dynamic "provisioner" {
    labels   = ["file"]
    for_each = local.uploads
    content {
      source      = trimsuffix(provisioner.value.source, "/")
      destination = "${local.stage}/${provisioner.value.folder}/"
    }
  }

  provisioner "shell" {
    inline = concat(["true"], [
      for upload in local.uploads :
      "sudo sh ${local.stage}/guest/place.sh ${local.stage}/${upload.folder} ${base64encode(upload.path)}"
    ])
  }

  dynamic "provisioner" {
    labels   = ["shell"]
    for_each = var.scripts
    content {
      script = provisioner.value
      env    = var.environment
      # Packer mends CRLF, but a BOM would hide the first line's #!.
      execute_command = "sed -i '1s/^\\xEF\\xBB\\xBF//' {{ .Path }} && chmod +x {{ .Path }} && ${local.as_root}"
    }
  }

  provisioner "shell" {
    inline = ["sudo sh ${local.stage}/guest/portable.sh", "sudo sh ${local.stage}/guest/seal.sh"]
    # Its user is gone by then.
    skip_clean  = true
    remote_path = "${local.stage}/last.sh"
  }
}
