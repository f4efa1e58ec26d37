components:
  schemas:
    FenceRules:
      description: >-
        All that passes the fence. A deployment has one from its creation, with the policy
        `resident`, or never. A change replaces all the rules. Null changes nothing.
      type: [object, "null"]
      additionalProperties: false
      properties:
        addresses:
          description: What the instance may send from.
          type: array
          maxItems: 64
          items: {$ref: "#/components/schemas/Prefix"}
        macs:
          description: Its MAC addresses besides those of its cards, as after a migration.
          type: array
          maxItems: 16
          items: {$ref: "#/components/schemas/Mac"}
        peers:
          description: The other members of its cluster, once for each address.
          type: array
          maxItems: 2048
          items: {$ref: "#/components/schemas/Peer"}
        networks:
          description: What it may reach besides.
          type: array
          maxItems: 256
          items: {$ref: "#/components/schemas/Prefix"}
        vlans:
          description: Its 802.1Q tags. 0 stands for untagged frames, and is the default.
          type: array
          maxItems: 64
          items: {type: integer, minimum: 0, maximum: 4094}

    Prefix:
      description: An IPv4 or IPv6 address, or a network with no host bits set.
      type: string
      format: ip-prefix

    Peer:
      type: object
      additionalProperties: false
      required: [address, mac]
      properties:
        address: {type: string, format: host-address}
        mac: {$ref: "#/components/schemas/Mac"}

    Mac: {type: string, pattern: "^[0-9a-fA-F][02468aceACE]([:-][0-9a-fA-F]{2}){5}$"}

    Fence:
      description: >-
        The current rules, and the hypervisor's last word on them. Those four keys are null until it
        has spoken.
      type: [object, "null"]
      required:
        [epoch, addresses, macs, peers, networks, vlans, epoch_in_force, seconds_since_heard, drops,
         guards, peer_count]
      properties:
        epoch: {$ref: "#/components/schemas/Count", description: It rises with each change.}
        addresses: {type: array, items: {$ref: "#/components/schemas/Prefix"}}
        macs: {type: array, items: {$ref: "#/components/schemas/Mac"}}
        peers:
          description: Null in a listing.
          type: [array, "null"]
          items: {$ref: "#/components/schemas/Peer"}
        peer_count: {$ref: "#/components/schemas/Count", description: Of their addresses.}
        networks: {type: array, items: {$ref: "#/components/schemas/Prefix"}}
        vlans: {type: array, items: {type: integer}}
        epoch_in_force:
          description: 0 while the hypervisor has no rules, and so passes nothing.
          type: [integer, "null"]
        seconds_since_heard: {type: [number, "null"], minimum: 0}
        drops:
          description: Frames since this boot. All but `inbound` were sent by the instance.
          type: [object, "null"]
          required: [source_mac, source_address, destination, vlan, protocol, malformed, inbound]
          properties:
            source_mac: {$ref: "#/components/schemas/Count"}
            source_address: {$ref: "#/components/schemas/Count"}
            destination: {$ref: "#/components/schemas/Count"}
            vlan: {$ref: "#/components/schemas/Count"}
            protocol: {$ref: "#/components/schemas/Count"}
            malformed: {$ref: "#/components/schemas/Count"}
            inbound: {$ref: "#/components/schemas/Count"}
        guards:
          type: [object, "null"]
          required: [flash, iommu]
          properties:
            flash: {type: boolean, description: The instance cannot write to the firmware's flash.}
            iommu: {type: boolean, description: Its DMA cannot reach the hypervisor's memory.}
