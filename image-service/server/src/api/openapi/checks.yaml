paths:
  /v1/checks:
    post:
      operationId: createCheck
      tags: [deployments]
      summary: Create a deployment with no image, which takes a report of a node's hardware
      description: >-
        Boot the node with its id and key and `mode = check`. Its report then shows as the
        deployment's `check`, and the deployment is revoked.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [node]
              properties:
                node: {$ref: "#/components/schemas/NodeLabel"}
                creator: {$ref: "#/components/schemas/Creator"}
            example: {node: rack1-07}
      responses:
        "201":
          description: The deployment and its key.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/CreatedDeployment"}
              examples: {new: {$ref: "#/components/examples/CreatedDeployment"}}
          links:
            show: {operationId: getDeployment, parameters: {id: "$response.body#/id"}}
            delete: {operationId: deleteDeployment, parameters: {id: "$response.body#/id"}}
        "400": {$ref: "#/components/responses/Refused"}
        "408": {$ref: "#/components/responses/TimedOut"}
        "413": {$ref: "#/components/responses/TooLarge"}

components:
  schemas:
    Check:
      description: What the node of a check has reported. Null until then, and for all others.
      type: [object, "null"]
      required: [supported, reasons, parts]
      properties:
        supported: {type: boolean, description: Whether Lostwax can deploy to the machine.}
        reasons: {type: array, items: {type: string}, description: Why not.}
        parts:
          type: array
          items:
            type: object
            required: [kind, name, supported, reason]
            properties:
              kind:
                description: >-
                  `cpu`, `iommu`, `controller`, `disk`, `nic`, `management` for the NIC that the
                  settings name, or `alarm` for whether that one can wake a resident hypervisor.
                type: string
              name: {type: string}
              supported: {type: boolean}
              reason: {type: [string, "null"]}
