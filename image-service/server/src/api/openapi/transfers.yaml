paths:
  /v1/transfers:
    get:
      operationId: listTransfers
      tags: [transfers]
      summary: List the transfers, oldest first
      security: [{adminToken: []}, {readToken: []}]
      parameters:
        - name: deployment
          in: query
          description: Only those with this source or destination.
          schema: {$ref: "#/components/schemas/DeploymentId"}
          example: 5f0c2a9e41d7483b9a6e0d1c7b3f8e24
      responses:
        "200":
          description: All of them.
          content:
            application/json:
              schema:
                type: object
                required: [transfers]
                properties:
                  transfers: {type: array, items: {$ref: "#/components/schemas/Transfer"}}
                  damaged: {$ref: "#/components/schemas/Damaged"}
              example: {transfers: []}
        "400": {$ref: "#/components/responses/Refused"}
    post:
      operationId: createTransfer
      tags: [transfers]
      summary: Begin a migration, a checkpoint, a snapshot or a restore
      description: >-
        A `node` gets a new deployment, whose key `recallKey` shows. Boot the node with it, and
        delete it if it ends up revoked. 409 if the source is not resident and complete or has an
        open transfer, if the name is taken, and for a restore while any deployment has the instance.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewTransfer"}
            example: {kind: snapshot, node: rack1-07, name: golden, owner: physics}
      responses:
        "201":
          description: The transfer.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Transfer"}
              examples: {running: {$ref: "#/components/examples/Transfer"}}
          links:
            show: {operationId: getTransfer, parameters: {id: "$response.body#/id"}}
            cancel: {operationId: cancelTransfer, parameters: {id: "$response.body#/id"}}
            delete: {operationId: deleteTransfer, parameters: {id: "$response.body#/id"}}
        "400": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/NotFound"}
        "408": {$ref: "#/components/responses/TimedOut"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}

  /v1/transfers/{id}:
    parameters:
      - {$ref: "#/components/parameters/transferId"}
    get:
      operationId: getTransfer
      tags: [transfers]
      summary: Show a transfer
      security: [{adminToken: []}, {readToken: []}]
      responses:
        "200": {$ref: "#/components/responses/Transfer"}
        "404": {$ref: "#/components/responses/NotFound"}
    delete:
      operationId: deleteTransfer
      tags: [transfers]
      summary: Forget a transfer that has ended
      description: Its deployments, checkpoint or image stay. 409 while it is open, unless its record is damaged.
      responses:
        "204": {$ref: "#/components/responses/Done"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}

  /v1/transfers/{id}/cancel:
    parameters:
      - {$ref: "#/components/parameters/transferId"}
    post:
      operationId: cancelTransfer
      tags: [transfers]
      summary: End a transfer that is still open
      description: One that has ended stays as it is, so look at the `state` in the answer.
      responses:
        "200": {$ref: "#/components/responses/Transfer"}
        "404": {$ref: "#/components/responses/NotFound"}

components:
  parameters:
    transferId:
      name: id
      in: path
      required: true
      description: The transfer's id.
      schema: {$ref: "#/components/schemas/TransferId"}
      example: 9d41c07be2a54f6c8b13a7e05d2f6c98

  responses:
    Transfer:
      description: The transfer.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Transfer"}
          examples: {running: {$ref: "#/components/examples/Transfer"}}

  examples:
    Transfer:
      value:
        id: 9d41c07be2a54f6c8b13a7e05d2f6c98
        kind: migration
        state: running
        source: 5f0c2a9e41d7483b9a6e0d1c7b3f8e24
        destination: c3a81f5d907e4b26a4d85e6f1b0c7d39
        name: null
        dry_run: false
        creator: null
        error: null
        epoch: 1
        seconds_since_heard: 0.4
        progress:
          step: memory
          memory_bytes: 2147483648
          disk_bytes: 8589934592
          remaining_bytes: 536870912
          memory_sent_bytes: 201326592
          disk_sent_bytes: 734003200
          paused_bytes: 0
          paused_ms: 0
          rounds: 1
          throttle_percent: 0
