paths:
  /v1/deployments:
    get:
      operationId: listDeployments
      tags: [deployments]
      summary: List the deployments, oldest first
      security: [{adminToken: []}, {readToken: []}]
      parameters:
        - {$ref: "#/components/parameters/limit"}
        - name: marker
          in: query
          description: The last page's `next`.
          schema: {type: string, pattern: "^[0-9]{20}-[0-9a-f]{32}$"}
          example: 01767225600000000000-5f0c2a9e41d7483b9a6e0d1c7b3f8e24
        - {$ref: "#/components/parameters/ownerFilter"}
        - name: node
          in: query
          description: Only those of this node.
          schema: {type: string}
          example: rack1-07
        - name: image
          in: query
          description: Only those of this image.
          schema: {$ref: "#/components/schemas/ImageName"}
          example: debian
        - name: state
          in: query
          description: Only those in this state.
          schema: {$ref: "#/components/schemas/DeploymentState"}
          example: streaming
      responses:
        "200":
          description: A page, or all.
          content:
            application/json:
              schema:
                type: object
                required: [deployments]
                properties:
                  deployments: {type: array, items: {$ref: "#/components/schemas/Deployment"}}
                  damaged: {$ref: "#/components/schemas/Damaged"}
                  next: {$ref: "#/components/schemas/Next"}
              example: {deployments: [], next: null}
        "400": {$ref: "#/components/responses/Refused"}
    post:
      operationId: createDeployment
      tags: [deployments]
      summary: Create a deployment
      description: >-
        400 also if the image cannot boot by UEFI, with the `kind` `unbootable`. 409 if it is private
        to another.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewDeployment"}
            example: {image: debian, node: rack1-07, root_device: {size: ">= 400", tran: nvme}}
      responses:
        "201":
          description: The deployment and its key, which no listing shows.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/CreatedDeployment"}
              examples: {new: {$ref: "#/components/examples/CreatedDeployment"}}
          links:
            show: {operationId: getDeployment, parameters: {id: "$response.body#/id"}}
            change: {operationId: changeDeployment, parameters: {id: "$response.body#/id"}}
            log: {operationId: getLog, parameters: {id: "$response.body#/id"}}
            view: {operationId: getView, parameters: {id: "$response.body#/id"}}
            read: {operationId: readView, parameters: {id: "$response.body#/id"}}
            release: {operationId: releaseDeployment, parameters: {id: "$response.body#/id"}}
            key: {operationId: recallKey, parameters: {id: "$response.body#/id"}}
            revoke: {operationId: revokeDeployment, parameters: {id: "$response.body#/id"}}
            delete: {operationId: deleteDeployment, parameters: {id: "$response.body#/id"}}
        "400": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/NotFound"}
        "408": {$ref: "#/components/responses/TimedOut"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}

  /v1/deployments/{id}:
    parameters:
      - {$ref: "#/components/parameters/id"}
    get:
      operationId: getDeployment
      tags: [deployments]
      summary: Show a deployment
      security: [{adminToken: []}, {readToken: []}]
      responses:
        "200": {$ref: "#/components/responses/Deployment"}
        "404": {$ref: "#/components/responses/NotFound"}
    patch:
      operationId: changeDeployment
      tags: [deployments]
      summary: Steer a deployment
      description: >-
        What is not given stays. The hypervisor hears of `background_copy` and `moderation` at its
        next report, and of `boot_profile` at its next boot. 409 once it is revoked, and for a
        change to `resident` once a disk is bound. One that is changed to `vanish` leaves when it
        is released.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/DeploymentChange"}
            example: {moderation: {busy_share_percent: 25, write_interval_ms: null}}
      responses:
        "200": {$ref: "#/components/responses/Deployment"}
        "400": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/NotFound"}
        "408": {$ref: "#/components/responses/TimedOut"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
    delete:
      operationId: deleteDeployment
      tags: [deployments]
      summary: Revoke a deployment, and delete its key, config drive and view
      responses:
        "204": {$ref: "#/components/responses/Done"}
        "404": {$ref: "#/components/responses/NotFound"}

  /v1/deployments/{id}/release:
    parameters:
      - {$ref: "#/components/parameters/id"}
    post:
      operationId: releaseDeployment
      tags: [deployments]
      summary: Say that the disk is the boot device, so that the hypervisor may leave
      description: Its policy becomes `vanish`. 409 unless it is complete.
      responses:
        "200": {$ref: "#/components/responses/Deployment"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}

  /v1/deployments/{id}/revoke:
    parameters:
      - {$ref: "#/components/parameters/id"}
    post:
      operationId: revokeDeployment
      tags: [deployments]
      summary: End a deployment
      description: Its key then gets that news and nothing else.
      responses:
        "200": {$ref: "#/components/responses/Deployment"}
        "404": {$ref: "#/components/responses/NotFound"}

  /v1/deployments/{id}/key:
    parameters:
      - {$ref: "#/components/parameters/id"}
    post:
      operationId: recallKey
      tags: [deployments]
      summary: Show the key again, to replace lost boot media
      description: The key stays the same, and the call is logged. 409 once it is revoked.
      responses:
        "200":
          description: The key.
          content:
            application/json:
              schema:
                type: object
                required: [id, key]
                properties:
                  id: {$ref: "#/components/schemas/DeploymentId"}
                  key: {type: string, pattern: "^[0-9a-f]{64}$"}
              example:
                id: 5f0c2a9e41d7483b9a6e0d1c7b3f8e24
                key: 00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}

  /v1/deployments/{id}/log:
    parameters:
      - {$ref: "#/components/parameters/id"}
    get:
      operationId: getLog
      tags: [deployments]
      summary: Show the hypervisor's log
      security: [{adminToken: []}, {readToken: []}]
      responses:
        "200":
          description: The last 256 lines, with control characters escaped.
          content:
            application/json:
              schema:
                type: object
                required: [lines]
                properties:
                  lines: {type: array, items: {type: string}}
              example: {lines: []}
        "404": {$ref: "#/components/responses/NotFound"}

  /v1/deployments/{id}/view:
    parameters:
      - {$ref: "#/components/parameters/id"}
    get:
      operationId: getView
      tags: [deployments]
      summary: Show what lies where on the node's disk
      description: 409 before a disk is bound.
      security: [{adminToken: []}, {readToken: []}]
      responses:
        "200":
          description: The view's ranges.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/View"}
              example: {disk_bytes: 8589934592, ranges: [{start: 0, length: 6291456, kind: image}]}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}

  /v1/deployments/{id}/view/data:
    parameters:
      - {$ref: "#/components/parameters/id"}
    get:
      operationId: readView
      tags: [deployments]
      summary: Read the view's bytes
      description: >-
        For admins only, since the view holds the tenant's config drive. 400 also if the range ends
        past the disk. 409 before a disk is bound.
      parameters:
        - name: offset
          in: query
          required: true
          schema: {type: integer, minimum: 0, maximum: 18446744073709551615}
          example: 512
        - name: length
          in: query
          required: true
          schema: {type: integer, minimum: 0, maximum: 67108864}
          example: 8
      responses:
        "200":
          description: The bytes.
          content:
            application/octet-stream:
              schema: {type: string, format: binary}
              example: EFI PART
        "400": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}

components:
  parameters:
    id:
      name: id
      in: path
      required: true
      schema: {$ref: "#/components/schemas/DeploymentId"}
      example: 5f0c2a9e41d7483b9a6e0d1c7b3f8e24

  responses:
    Deployment:
      description: The deployment.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Deployment"}
          examples: {streaming: {$ref: "#/components/examples/Deployment"}}
