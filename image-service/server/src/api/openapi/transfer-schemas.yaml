components:
  schemas:
    TransferId: {type: string, pattern: "^[0-9a-fA-F]{32}$"}

    NewTransfer:
      oneOf:
        - title: Migration
          description: Moves a running instance to `node`.
          type: object
          additionalProperties: false
          required: [kind, source, node]
          properties:
            kind: {type: string, const: migration}
            source: {$ref: "#/components/schemas/DeploymentId"}
            node: {$ref: "#/components/schemas/NodeLabel"}
            dry_run: {type: [boolean, "null"], description: Only compare the two machines.}
            downtime_ms: {$ref: "#/components/schemas/Downtime"}
            ignore_devices: {$ref: "#/components/schemas/Devices"}
            creator: {$ref: "#/components/schemas/Creator"}
        - title: Checkpoint
          description: Saves a running instance's memory, disk and state.
          type: object
          additionalProperties: false
          required: [kind, source, name]
          properties:
            kind: {type: string, const: checkpoint}
            source: {$ref: "#/components/schemas/DeploymentId"}
            name: {$ref: "#/components/schemas/ImageName"}
            downtime_ms: {$ref: "#/components/schemas/Downtime"}
            ignore_devices: {$ref: "#/components/schemas/Devices"}
            creator: {$ref: "#/components/schemas/Creator"}
        - title: Live snapshot
          description: Makes an image of a running instance's disk, private to `owner` or else the source's.
          type: object
          additionalProperties: false
          required: [kind, source, name]
          properties:
            kind: {type: string, const: snapshot}
            source: {$ref: "#/components/schemas/DeploymentId"}
            node: {type: "null"}
            name: {$ref: "#/components/schemas/ImageName"}
            owner: {$ref: "#/components/schemas/Owner"}
            creator: {$ref: "#/components/schemas/Creator"}
        - title: Cold snapshot
          description: The same for a `node` that is booted to send its disk. Its deployment is the `source`.
          type: object
          additionalProperties: false
          required: [kind, node, name]
          properties:
            kind: {type: string, const: snapshot}
            source: {type: "null"}
            node: {$ref: "#/components/schemas/NodeLabel"}
            name: {$ref: "#/components/schemas/ImageName"}
            owner: {$ref: "#/components/schemas/Owner"}
            creator: {$ref: "#/components/schemas/Creator"}
        - title: Restore
          description: Resumes a checkpoint on `node`.
          type: object
          additionalProperties: false
          required: [kind, checkpoint, node]
          properties:
            kind: {type: string, const: restore}
            checkpoint: {$ref: "#/components/schemas/ImageName"}
            node: {$ref: "#/components/schemas/NodeLabel"}
            creator: {$ref: "#/components/schemas/Creator"}

    Downtime:
      description: The pause to aim for, in milliseconds. By default it is 300.
      type: [integer, "null"]
      minimum: 1
      maximum: 60000

    Devices:
      description: The PCI devices whose state may be left behind, as `usb`, `vga`, `1a03:2000` or `00:1f.2`.
      type: [array, "null"]
      maxItems: 16
      items:
        type: string
        pattern: '^([uU][sS][bB]|[vV][gG][aA]|[0-9a-fA-F]{4}:[0-9a-fA-F]{4}|(0000:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7])$'

    Transfer:
      type: object
      required:
        [id, kind, state, source, destination, name, dry_run, creator, error, epoch,
         seconds_since_heard, progress]
      properties:
        id: {$ref: "#/components/schemas/TransferId"}
        kind: {type: string, enum: [migration, checkpoint, snapshot, restore]}
        state:
          description: The last four are final. `fit` ends a dry run that has passed.
          type: string
          enum: [waiting, running, committed, fit, failed, cancelled]
        source:
          description: Null for a restore.
          anyOf: [{$ref: "#/components/schemas/DeploymentId"}, {type: "null"}]
        destination:
          description: Null for a checkpoint or a snapshot.
          anyOf: [{$ref: "#/components/schemas/DeploymentId"}, {type: "null"}]
        name:
          description: Of the checkpoint or the image.
          anyOf: [{$ref: "#/components/schemas/ImageName"}, {type: "null"}]
        dry_run: {type: boolean}
        creator: {type: [string, "null"]}
        error: {type: [string, "null"], description: Why it has failed.}
        epoch:
          $ref: "#/components/schemas/Count"
          description: The destination's, or else the source's.
        seconds_since_heard:
          description: Since either end last spoke of it. Null before that, and once it has ended.
          type: [number, "null"]
        progress: {$ref: "#/components/schemas/TransferProgress"}

    TransferProgress:
      description: The sender's last account, or null.
      type: [object, "null"]
      required:
        [step, memory_bytes, disk_bytes, remaining_bytes, memory_sent_bytes, disk_sent_bytes,
         paused_bytes, paused_ms, rounds, throttle_percent]
      properties:
        step:
          description: It is `resumed` once the instance runs again, and the figures are then final.
          type: string
          enum: [connecting, disk, memory, paused, resumed]
        memory_bytes: {$ref: "#/components/schemas/Count"}
        disk_bytes: {$ref: "#/components/schemas/Count"}
        remaining_bytes: {$ref: "#/components/schemas/Count", description: Of this round.}
        memory_sent_bytes: {$ref: "#/components/schemas/Count", description: Compressed.}
        disk_sent_bytes: {$ref: "#/components/schemas/Count", description: Compressed.}
        paused_bytes: {$ref: "#/components/schemas/Count", description: What was left for the pause.}
        paused_ms: {$ref: "#/components/schemas/Count"}
        rounds: {$ref: "#/components/schemas/Count"}
        throttle_percent:
          $ref: "#/components/schemas/Count"
          description: The share of time for which the guest is held, so that the copy can catch up.
