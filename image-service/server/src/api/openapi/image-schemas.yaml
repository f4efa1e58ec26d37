components:
  schemas:
    ImageName:
      type: string
      minLength: 1
      maxLength: 128
      pattern: "^[A-Za-z0-9][A-Za-z0-9._-]*$"

    ImageState: {type: string, enum: [importing, ready, failed]}

    Profile:
      type: object
      additionalProperties: false
      required: [chunks]
      properties:
        chunks:
          description: The numbers of the 64 KiB chunks that a boot reads, in the order of their first use.
          type: array
          maxItems: 16384
          items: {type: integer, minimum: 0, maximum: 4294967295}

    Checksum:
      description: An md5, sha1 or sha2 digest in hexadecimal, alone or as in `sha256:DIGEST`.
      type: string
      format: checksum

    DiskFormat:
      description: >-
        `raw`, `qcow2`, `vmdk`, `vhd` or `vhdx`, or another of Glance's and qemu-img's names for one
        of them, inside any compression. The content decides, and a file of another is refused.
      type: [string, "null"]
      format: disk-format

    AoeAddress:
      description: "`SHELF.SLOT`, with a shelf of 0 to 65534 and a slot of 0 to 254. Null is off."
      type: [string, "null"]
      format: aoe-address

    Image:
      type: object
      required:
        [name, state, error, size, data_bytes, profile_bytes, received_bytes, checksums,
         format, owner, private, exports, new_bytes, shared_bytes, source_bytes]
      properties:
        name: {$ref: "#/components/schemas/ImageName"}
        state: {$ref: "#/components/schemas/ImageState"}
        error: {type: [string, "null"], description: "Why the import failed, or the last repair of an image that is ready."}
        size: {type: [integer, "null"], description: "Of the disk, in bytes."}
        sector_size:
          description: >-
            Only in `GET` of one image. That of its partition table, or null if it is not ready or
            has no table that can be deployed.
          type: [integer, "null"]
          enum: [512, 4096, null]
        data_bytes: {type: [integer, "null"], description: "What is not holes, in whole chunks."}
        new_bytes:
          description: The room that its first import added to the store, or null if that is not known.
          type: [integer, "null"]
        shared_bytes:
          description: The room of the chunks that this import found in the store already.
          type: [integer, "null"]
        profile_bytes:
          description: What its boot profile fetches ahead, or null until one is recorded.
          type: [integer, "null"]
        received_bytes: {$ref: "#/components/schemas/Count", description: "Of the file, so far."}
        source_bytes:
          description: Of the whole file. Null during an import whose source does not tell.
          type: [integer, "null"]
        checksums:
          description: Of the files that gave this content.
          type: array
          items: {$ref: "#/components/schemas/Checksum"}
        format: {type: [string, "null"], description: Of the file that was first imported.}
        owner: {$ref: "#/components/schemas/Owner"}
        private: {type: boolean, description: Only the owner may deploy it.}
        exports:
          type: object
          required: [nbd, aoe]
          properties:
            nbd: {type: boolean}
            aoe: {$ref: "#/components/schemas/AoeAddress"}

    ImportRequest:
      type: object
      additionalProperties: false
      required: [name, source]
      properties:
        name: {$ref: "#/components/schemas/ImageName"}
        source:
          description: >-
            An `http://`, `https://` or `oci://` URL, or the absolute path or `file://` URL of a file
            in a folder that `--import-from` names.
          type: string
          format: image-source
        checksum:
          description: >-
            Of the file as it is fetched: a digest, or the URL of a checksum file, or the path of
            one under `--import-from`.
          type: [string, "null"]
          format: checksum
        format: {$ref: "#/components/schemas/DiskFormat"}
        owner: {$ref: "#/components/schemas/Owner"}
        private: {type: [boolean, "null"], default: false, description: Only the owner may deploy it.}
        headers:
          description: Sent to the source's own origin only, and never shown.
          type: [object, "null"]
          propertyNames: {type: string, format: header-name}
          additionalProperties: {type: string, format: header-value}
        ca_bundle:
          description: The certificate authorities to trust for this import, as PEM text.
          type: [string, "null"]
          format: pem-certificates
        auth_file:
          description: The path, under `--import-from`, of a file that `podman login` wrote.
          type: [string, "null"]
          format: auth-file
        plain_http: {type: [boolean, "null"], default: false, description: The registry has no TLS.}
        repair:
          description: Fetch it even if the image is there, and mend what is damaged of that.
          type: [boolean, "null"]
          default: false
      anyOf:
        - properties: {private: {enum: [false, null]}}
        - required: [owner]
          properties: {owner: {type: string}}

    ImageChange:
      type: object
      additionalProperties: false
      properties:
        owner: {$ref: "#/components/schemas/Owner"}
        private: {type: boolean, description: Only the owner may deploy it.}
        exports:
          description: Whoever reaches an export can read it, so a private image has none.
          type: object
          additionalProperties: false
          properties:
            nbd: {type: boolean}
            aoe: {$ref: "#/components/schemas/AoeAddress"}

  examples:
    Image:
      value:
        name: debian
        state: ready
        error: null
        size: 3221225472
        sector_size: 512
        data_bytes: 1073741824
        new_bytes: 98566144
        shared_bytes: 503316480
        profile_bytes: 49283072
        received_bytes: 432013312
        source_bytes: 432013312
        checksums: ["sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"]
        format: qcow2
        owner: physics
        private: false
        exports: {nbd: true, aoe: "7.1"}
    Importing:
      value:
        name: debian
        state: importing
        error: null
        size: null
        data_bytes: null
        new_bytes: null
        shared_bytes: null
        profile_bytes: null
        received_bytes: 1048576
        source_bytes: 432013312
        checksums: []
        format: null
        owner: physics
        private: false
        exports: {nbd: false, aoe: null}
