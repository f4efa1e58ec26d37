paths:
  /v1/checkpoints:
    get:
      operationId: listCheckpoints
      tags: [transfers]
      summary: List the checkpoints, by name
      security: [{adminToken: []}, {readToken: []}]
      responses:
        "200":
          description: All of them.
          content:
            application/json:
              schema:
                type: object
                required: [checkpoints]
                properties:
                  checkpoints: {type: array, items: {$ref: "#/components/schemas/Checkpoint"}}
                  damaged: {$ref: "#/components/schemas/Damaged"}
              example: {checkpoints: []}

  /v1/checkpoints/{name}:
    parameters:
      - name: name
        in: path
        required: true
        schema: {$ref: "#/components/schemas/ImageName"}
        example: before-upgrade
    get:
      operationId: getCheckpoint
      tags: [transfers]
      summary: Show a checkpoint
      security: [{adminToken: []}, {readToken: []}]
      responses:
        "200":
          description: The checkpoint.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Checkpoint"}
              example:
                name: before-upgrade
                created: "2026-01-01T12:00:00Z"
                deployment: 5f0c2a9e41d7483b9a6e0d1c7b3f8e24
                node: rack1-07
                owner: physics
                image: debian
                fenced: false
                memory_bytes: 2147483648
                disk_bytes: 8589934592
        "400": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/NotFound"}
    delete:
      operationId: deleteCheckpoint
      tags: [transfers]
      summary: Delete a checkpoint
      description: Its content stays in the store until `gc`. 409 while it is being restored.
      responses:
        "204": {$ref: "#/components/responses/Done"}
        "400": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}

components:
  schemas:
    Checkpoint:
      type: object
      required: [name, created, deployment, node, owner, image, fenced, memory_bytes, disk_bytes]
      properties:
        name: {$ref: "#/components/schemas/ImageName"}
        created: {type: string, format: date-time}
        deployment: {$ref: "#/components/schemas/DeploymentId", description: That it was taken from.}
        node: {type: string}
        owner: {$ref: "#/components/schemas/Owner"}
        image:
          description: What the instance was first deployed from.
          anyOf: [{$ref: "#/components/schemas/ImageName"}, {type: "null"}]
        fenced: {type: boolean, description: A restore then has the fence as it was.}
        memory_bytes: {$ref: "#/components/schemas/Count"}
        disk_bytes: {$ref: "#/components/schemas/Count"}
