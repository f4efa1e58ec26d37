paths:
  /v1/images:
    get:
      operationId: listImages
      tags: [images]
      summary: List the images, by name
      security: [{adminToken: []}, {readToken: []}]
      parameters:
        - {$ref: "#/components/parameters/limit"}
        - name: marker
          in: query
          description: The last page's `next`. Only names after it are listed.
          schema: {$ref: "#/components/schemas/ImageName"}
          example: alma
        - {$ref: "#/components/parameters/ownerFilter"}
        - name: state
          in: query
          description: Only those in this state.
          schema: {$ref: "#/components/schemas/ImageState"}
          example: ready
      responses:
        "200":
          description: A page, or all.
          content:
            application/json:
              schema:
                type: object
                required: [images]
                properties:
                  images: {type: array, items: {$ref: "#/components/schemas/Image"}}
                  damaged: {$ref: "#/components/schemas/Damaged"}
                  next: {$ref: "#/components/schemas/Next"}
              example: {images: [], next: null}
        "400": {$ref: "#/components/responses/Refused"}
    post:
      operationId: importImage
      tags: [images]
      summary: Have the service fetch an image
      description: >-
        Asking again is safe, and retries an import that failed. Four run at once, and more wait
        their turn. 200 means that the image is there, known by its checksum or, with none, by its
        source. One in which the service has met damage is fetched again, as with `repair`. 409
        means that the name is taken by another.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ImportRequest"}
            example: {name: debian, source: "https://images.example/debian.qcow2"}
      responses:
        "200": {$ref: "#/components/responses/Image"}
        "202": {$ref: "#/components/responses/Importing"}
        "400": {$ref: "#/components/responses/Refused"}
        "408": {$ref: "#/components/responses/TimedOut"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}

  /v1/images/{name}:
    parameters:
      - {$ref: "#/components/parameters/name"}
    get:
      operationId: getImage
      tags: [images]
      summary: Show an image
      security: [{adminToken: []}, {readToken: []}]
      responses:
        "200": {$ref: "#/components/responses/Image"}
        "400": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/NotFound"}
    put:
      operationId: uploadImage
      tags: [images]
      summary: Send an image
      description: >-
        201 if it is new, and 200 if the name had this content. 202 if an import with this checksum
        is running. 400 if the file is cut off, damaged, no image, or not as its checksum or format
        says. 409 if the name is taken by another.
      parameters:
        - name: checksum
          in: query
          description: Of the file as it is sent.
          schema: {$ref: "#/components/schemas/Checksum"}
        - name: format
          in: query
          schema: {$ref: "#/components/schemas/DiskFormat"}
          example: raw
        - name: owner
          in: query
          schema: {$ref: "#/components/schemas/Owner"}
          example: physics
        - name: private
          in: query
          description: Only the owner, who must be given, may deploy it.
          schema: {type: boolean, default: false}
      requestBody:
        required: true
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
      responses:
        "200": {$ref: "#/components/responses/Image"}
        "201": {$ref: "#/components/responses/Image"}
        "202": {$ref: "#/components/responses/Importing"}
        "400": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
    patch:
      operationId: changeImage
      tags: [images]
      summary: Change who may use an image
      description: >-
        What is not given stays, and deployments that exist go on. Making an image private ends its
        exports. 409 if it is not ready, would be private with an export or with no owner, or if
        another has the AoE address.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ImageChange"}
            example: {owner: physics, private: true}
      responses:
        "200": {$ref: "#/components/responses/Image"}
        "400": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/NotFound"}
        "408": {$ref: "#/components/responses/TimedOut"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
    delete:
      operationId: deleteImage
      tags: [images]
      summary: Remove an image, or forget an import that failed
      description: 409 while it is importing, or a deployment that is not revoked uses it.
      responses:
        "204": {$ref: "#/components/responses/Done"}
        "400": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}

  /v1/images/{name}/profile:
    parameters:
      - {$ref: "#/components/parameters/name"}
    get:
      operationId: getProfile
      tags: [images]
      summary: Show an image's boot profile
      description: It is empty until one is recorded. 409 if the image is not ready.
      security: [{adminToken: []}, {readToken: []}]
      responses:
        "200":
          description: The profile.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Profile"}
              example: {chunks: [0, 16, 17]}
        "400": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
    put:
      operationId: replaceProfile
      tags: [images]
      summary: Give an image a boot profile that was recorded elsewhere
      description: Chunks that repeat or lie beyond the image are dropped. 409 if it is not ready.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Profile"}
            example: {chunks: [0, 16, 17]}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        "400": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/NotFound"}
        "408": {$ref: "#/components/responses/TimedOut"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
    delete:
      operationId: deleteProfile
      tags: [images]
      summary: Delete an image's boot profile, so that the next deployment records one
      description: 409 if the image is not ready.
      responses:
        "204": {$ref: "#/components/responses/Done"}
        "400": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}

components:
  parameters:
    name:
      name: name
      in: path
      required: true
      schema: {$ref: "#/components/schemas/ImageName"}
      example: debian

  responses:
    Image:
      description: The image.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Image"}
          examples: {ready: {$ref: "#/components/examples/Image"}}
      links:
        show: {operationId: getImage, parameters: {name: "$response.body#/name"}}
        change: {operationId: changeImage, parameters: {name: "$response.body#/name"}}
        delete: {operationId: deleteImage, parameters: {name: "$response.body#/name"}}
    Importing:
      description: The import runs. Poll the image until it is `ready` or `failed`.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Image"}
          examples: {importing: {$ref: "#/components/examples/Importing"}}
      links:
        poll: {operationId: getImage, parameters: {name: "$response.body#/name"}}
