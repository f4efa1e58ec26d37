components:
  schemas:
    NewDeployment:
      type: object
      additionalProperties: false
      required: [image, node]
      properties:
        image: {$ref: "#/components/schemas/ImageName"}
        node: {$ref: "#/components/schemas/NodeLabel"}
        owner:
          $ref: "#/components/schemas/Owner"
          description: Whom it is for. A private image is refused to all but its own owner.
        config_drive:
          description: A raw ISO 9660 or FAT image of up to 64 MiB, not gzipped. Lines may be broken.
          type: [string, "null"]
          format: config-drive
          contentEncoding: base64
        root_device: {$ref: "#/components/schemas/RootDevice"}
        creator: {$ref: "#/components/schemas/Creator"}
        policy: {$ref: "#/components/schemas/PolicyChange"}
        background_copy: {$ref: "#/components/schemas/BackgroundCopy"}
        boot_profile: {$ref: "#/components/schemas/BootProfile"}
        moderation: {$ref: "#/components/schemas/ModerationChange"}
        fence: {$ref: "#/components/schemas/FenceRules"}

    DeploymentChange:
      type: object
      additionalProperties: false
      properties:
        creator: {$ref: "#/components/schemas/Creator"}
        policy: {$ref: "#/components/schemas/PolicyChange"}
        background_copy: {$ref: "#/components/schemas/BackgroundCopy"}
        boot_profile: {$ref: "#/components/schemas/BootProfile"}
        moderation: {$ref: "#/components/schemas/ModerationChange"}
        fence: {$ref: "#/components/schemas/FenceRules"}

    NodeLabel:
      description: Any label, with no control characters.
      type: string
      minLength: 1
      maxLength: 255
      pattern: '^[^\x00-\x1f\x7f-\x9f]+$'

    Creator:
      description: A label for whoever looks after it, such as a conductor. Null changes nothing.
      anyOf: [{$ref: "#/components/schemas/NodeLabel"}, {type: "null"}]

    PolicyChange:
      description: >-
        What becomes of the hypervisor once the disk is whole. At first it is `vanish`, and leaves
        when it is released. A `resident` one sleeps under the OS, on every boot.
      type: [string, "null"]
      enum: [vanish, resident, null]

    BackgroundCopy:
      description: On at first. If off, only the boot profile and what the guest reads are fetched.
      type: [boolean, "null"]

    BootProfile:
      description: On at first. Use the image's boot profile, or record one if it has none.
      type: [boolean, "null"]

    ModerationChange:
      description: >-
        How the background copy yields to the guest. Null puts back the default, of one key or of all.
      type: [object, "null"]
      additionalProperties: false
      properties:
        guest_io_threshold:
          description: The guest is busy while it issues more disk commands a second than this.
          type: [integer, "null"]
          minimum: 0
          maximum: 10000000
        suspend_interval_ms:
          description: How long the copy stands back after a busy moment.
          type: [integer, "null"]
          minimum: 0
          maximum: 600000
        busy_share_percent:
          description: The share of time that the copy keeps meanwhile.
          type: [integer, "null"]
          minimum: 0
          maximum: 100
        write_interval_ms:
          description: The least time between two background writes.
          type: [integer, "null"]
          minimum: 0
          maximum: 60000

    RootDevice:
      description: >-
        Ironic's root device hints. All must match. Of the disks that match, the node takes the
        smallest that the view fits on.
      type: [object, "null"]
      additionalProperties: false
      properties:
        serial: {$ref: "#/components/schemas/TextHint"}
        wwn: {$ref: "#/components/schemas/TextHint"}
        wwn_with_extension: {$ref: "#/components/schemas/TextHint"}
        model: {$ref: "#/components/schemas/TextHint"}
        vendor: {$ref: "#/components/schemas/TextHint"}
        by_path: {$ref: "#/components/schemas/TextHint"}
        tran: {$ref: "#/components/schemas/TextHint"}
        size: {$ref: "#/components/schemas/SizeHint"}
        size_gib: {$ref: "#/components/schemas/SizeHint", description: Another name for `size`.}
        rotational: {type: [boolean, "null"]}
      not: {type: object, required: [size, size_gib]}

    TextHint:
      description: >-
        A value of up to 128 bytes, alone or after `s==`, `s!=`, `s<`, `s<=`, `s>`, `s>=` or `<in>`,
        or a choice as in `<or> a <or> b`. Letter case does not count.
      type: [string, "null"]
      format: text-hint

    SizeHint:
      description: >-
        GiB, alone or after `==`, `!=`, `<`, `<=`, `>` or `>=`, a choice as in `<or> 400 <or> 800`,
        or a range as in `<range-in> [ 400 500 )`.
      anyOf:
        - {type: integer, minimum: 1, maximum: 18446744073709551615}
        - {type: string, format: size-hint}
        - {type: "null"}
