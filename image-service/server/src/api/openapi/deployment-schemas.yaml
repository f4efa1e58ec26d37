components:
  schemas:
    DeploymentId: {type: string, pattern: "^[0-9a-fA-F]{32}$"}

    DeploymentState:
      description: >-
        It only moves forward. It becomes `revoked` by itself once the deployment is released and
        the hypervisor has left or stayed, in either order.
      type: string
      enum: [new, streaming, complete, revoked]

    Deployment:
      description: >-
        The counters, the report and the log are saved with each change of the record and at a clean
        stop, and a crash loses what came after. All else is durable before it is acknowledged.
      type: object
      required:
        [id, image, node, owner, state, background_copy, boot_profile, moderation, released,
         completed, disk, error, wrong_key_attempts, served_bytes, wire_bytes, multicast_bytes,
         hypervisor, policy, error_kind, check, creator, epoch, transfer, fence]
      properties:
        id: {$ref: "#/components/schemas/DeploymentId"}
        image:
          description: Null for a check or a carrier. A transfer's destination shows the original's.
          anyOf: [{$ref: "#/components/schemas/ImageName"}, {type: "null"}]
        node: {type: string}
        creator: {type: [string, "null"]}
        owner: {$ref: "#/components/schemas/Owner"}
        state: {$ref: "#/components/schemas/DeploymentState"}
        policy: {type: string, enum: [vanish, resident]}
        background_copy: {type: boolean}
        boot_profile: {type: boolean}
        moderation: {$ref: "#/components/schemas/Moderation"}
        released: {type: boolean, description: It stays true after revocation.}
        completed: {type: boolean, description: It stays true after revocation.}
        disk: {$ref: "#/components/schemas/Disk"}
        error:
          description: >-
            Why the hypervisor stopped or was refused. A panic starts with `internal error`. A later
            boot that binds clears it, and so does `lostwax-images finish`.
          type: [string, "null"]
        error_kind:
          description: >-
            `unsupported`: the hardware was refused and no disk was written, so another way of
            deploying may work. `disk`: none suits the image and the hints. `fault`: all else.
          type: [string, "null"]
          enum: [unsupported, disk, fault, null]
        check: {$ref: "#/components/schemas/Check"}
        fence: {$ref: "#/components/schemas/Fence"}
        epoch:
          $ref: "#/components/schemas/Count"
          description: How often its instance has changed hands, once this deployment has it.
        transfer:
          description: Its latest transfer, which may have ended or been deleted.
          anyOf: [{$ref: "#/components/schemas/TransferId"}, {type: "null"}]
        wrong_key_attempts:
          $ref: "#/components/schemas/Count"
          description: Handshakes that named this deployment with another key.
        served_bytes:
          $ref: "#/components/schemas/Count"
          description: Chunks requested whole, uncompressed, with repeats.
        wire_bytes:
          $ref: "#/components/schemas/Count"
          description: The UDP payload of all fragments sent to this node, with repeats.
        multicast_bytes:
          $ref: "#/components/schemas/Count"
          description: >-
            Chunks that the node says it had by multicast, uncompressed. They are in neither
            `served_bytes` nor `wire_bytes`.
        hypervisor: {$ref: "#/components/schemas/Hypervisor"}

    CreatedDeployment:
      allOf:
        - {$ref: "#/components/schemas/Deployment"}
        - type: object
          required: [key]
          properties:
            key: {type: string, pattern: "^[0-9a-f]{64}$", description: For the node's boot media.}

    Moderation:
      description: As in `ModerationChange`, with the defaults filled in.
      type: object
      required: [guest_io_threshold, suspend_interval_ms, busy_share_percent, write_interval_ms]
      properties:
        guest_io_threshold: {$ref: "#/components/schemas/Count"}
        suspend_interval_ms: {$ref: "#/components/schemas/Count"}
        busy_share_percent: {$ref: "#/components/schemas/Count"}
        write_interval_ms: {$ref: "#/components/schemas/Count"}

    Disk:
      description: The node's root disk, or null before one is bound.
      type: [object, "null"]
      required: [serial, model, wwn, bytes, sector_size, namespace, path]
      properties:
        serial: {type: string}
        model: {type: string}
        wwn: {type: [string, "null"]}
        bytes: {$ref: "#/components/schemas/Count"}
        sector_size: {$ref: "#/components/schemas/Count"}
        namespace: {type: [integer, "null"], description: Of an NVMe disk.}
        path: {type: string, description: As in /dev/disk/by-path.}

    Hypervisor:
      description: Its last report, or null. The counters are those of this boot.
      type: [object, "null"]
      required:
        [stage, seconds_since_heard, filled_bytes, total_bytes, percent, stall, fetched_bytes,
         guest_read_bytes, guest_written_bytes, guest_commands, guest_reads, guest_reads_waited,
         cpus, reserved_bytes, exits, exits_by_reason, alive]
      properties:
        stage:
          description: >-
            It ends as `left`, or as `stayed`: the disk is whole but the guest gave no way out, so
            the hypervisor idles until the next boot. `resident` takes the place of `os` once a
            resident deployment's disk is whole.
          type: string
          enum: [preparing, loader, os, left, stayed, resident]
        alive:
          description: >-
            Whether it is there and answers. The service wakes a resident one about every 5 s, and
            gives it 15 s. Any other has 10 s.
          type: boolean
        seconds_since_heard: {type: number, minimum: 0, description: The report's age.}
        filled_bytes: {$ref: "#/components/schemas/Count"}
        total_bytes: {$ref: "#/components/schemas/Count"}
        percent: {type: number, minimum: 0, maximum: 100, description: Rounded down.}
        stall:
          description: >-
            What the copy waits for: the `service`, the `disk`, the `controller` when the guest has
            turned that off, or the `link` when a streaming deployment with no `error` has not
            reported for 10 s. A node that is off or restarting shows `link` too.
          type: [string, "null"]
          enum: [service, disk, controller, link, null]
        fetched_bytes: {$ref: "#/components/schemas/Count"}
        guest_read_bytes: {$ref: "#/components/schemas/Count"}
        guest_written_bytes: {$ref: "#/components/schemas/Count"}
        guest_commands: {$ref: "#/components/schemas/Count"}
        guest_reads: {$ref: "#/components/schemas/Count"}
        guest_reads_waited:
          $ref: "#/components/schemas/Count"
          description: The guest's reads that had to wait for a chunk.
        cpus: {$ref: "#/components/schemas/Count", description: The CPUs under the hypervisor.}
        reserved_bytes: {$ref: "#/components/schemas/Count", description: Withheld from the guest.}
        exits: {$ref: "#/components/schemas/Count"}
        exits_by_reason:
          type: object
          required: [doorbell, disk_register, apic, sleep, cpuid, msr, pci, other]
          properties:
            doorbell: {$ref: "#/components/schemas/Count"}
            disk_register: {$ref: "#/components/schemas/Count"}
            apic: {$ref: "#/components/schemas/Count"}
            sleep: {$ref: "#/components/schemas/Count"}
            cpuid: {$ref: "#/components/schemas/Count"}
            msr: {$ref: "#/components/schemas/Count"}
            pci: {$ref: "#/components/schemas/Count"}
            other: {$ref: "#/components/schemas/Count"}

    View:
      type: object
      required: [disk_bytes, ranges]
      properties:
        disk_bytes: {$ref: "#/components/schemas/Count"}
        ranges:
          type: array
          items:
            type: object
            required: [start, length, kind]
            properties:
              start: {$ref: "#/components/schemas/Count"}
              length: {$ref: "#/components/schemas/Count"}
              kind:
                description: "`map` is the hypervisor's partition, and `table` the backup GPT."
                type: string
                enum: [image, config_drive, map, table]

  examples:
    CreatedDeployment:
      value:
        id: 5f0c2a9e41d7483b9a6e0d1c7b3f8e24
        key: 00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff
        image: debian
        node: rack1-07
        owner: null
        creator: null
        state: new
        policy: vanish
        background_copy: true
        boot_profile: true
        moderation: &defaults
          {guest_io_threshold: 10, suspend_interval_ms: 3000, busy_share_percent: 5,
           write_interval_ms: 0}
        released: false
        completed: false
        disk: null
        error: null
        error_kind: null
        check: null
        fence: null
        epoch: 0
        transfer: null
        wrong_key_attempts: 0
        served_bytes: 0
        wire_bytes: 0
        multicast_bytes: 0
        hypervisor: null
    Deployment:
      value:
        id: 5f0c2a9e41d7483b9a6e0d1c7b3f8e24
        image: debian
        node: rack1-07
        owner: physics
        creator: conductor-1
        state: streaming
        policy: vanish
        background_copy: true
        boot_profile: true
        moderation: *defaults
        released: false
        completed: false
        disk:
          {serial: S1, model: QEMU NVMe Ctrl, wwn: null, bytes: 8589934592, sector_size: 512,
           namespace: 1, path: "pci-0000:01:00.0-nvme-1"}
        error: null
        error_kind: null
        check: null
        fence: null
        epoch: 0
        transfer: null
        wrong_key_attempts: 0
        served_bytes: 268435456
        wire_bytes: 140509184
        multicast_bytes: 0
        hypervisor:
          stage: os
          alive: true
          seconds_since_heard: 0.2
          filled_bytes: 268435456
          total_bytes: 1073741824
          percent: 25.0
          stall: null
          fetched_bytes: 268435456
          guest_read_bytes: 41943040
          guest_written_bytes: 1048576
          guest_commands: 1100
          guest_reads: 1030
          guest_reads_waited: 12
          cpus: 2
          reserved_bytes: 33554432
          exits: 9000
          exits_by_reason:
            {doorbell: 2200, disk_register: 100, apic: 300, sleep: 4000, cpuid: 2000, msr: 100,
             pci: 200, other: 100}
