openapi: 3.1.0
info:
  title: Lostwax image service
  description: >-
    Keeps disk images, and the deployments that let nodes stream them. An unknown field or
    parameter in a request is an error. Later releases may add keys to answers.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
  - url: /
security:
  - adminToken: []
tags:
  - {name: images, description: "Disk images, and the imports that make them."}
  - {name: deployments, description: A deployment lets one node stream one image.}
  - {name: transfers, description: "Migrations, checkpoints, snapshots and restores."}
  - {name: service, description: The service itself.}

paths:
  /openapi.json:
    get:
      operationId: getOpenApi
      tags: [service]
      summary: Show this document
      security: []
      responses:
        "200":
          description: The document of the release that answers.
          content:
            application/json:
              schema: {type: object, required: [openapi, info, paths]}
              example: {openapi: 3.1.0, info: {title: Lostwax image service}, paths: {}}
  /healthz:
    get:
      operationId: getHealth
      tags: [service]
      summary: Tell that the process is alive
      security: []
      responses:
        "200": {$ref: "#/components/responses/Healthy"}
  /readyz:
    get:
      operationId: getReadiness
      tags: [service]
      summary: Tell whether the store answers
      description: The store has 3 s to answer, and the verdict holds for 1 s.
      security: []
      responses:
        "200": {$ref: "#/components/responses/Healthy"}
        "503": {$ref: "#/components/responses/Outage"}
  /metrics:
    get:
      operationId: getMetrics
      tags: [service]
      summary: Show this replica's metrics
      security: [{adminToken: []}, {readToken: []}]
      responses:
        "200":
          description: Prometheus' text format. It is served also while the store is down.
          content:
            text/plain:
              schema: {type: string}
              example: |
                # HELP lostwax_store_up 1 if the store answers
                # TYPE lostwax_store_up gauge
                lostwax_store_up 1

components:
  securitySchemes:
    adminToken:
      type: http
      scheme: bearer
      description: A line of `--token-file`. A service on loopback with no such file needs none.
    readToken:
      type: http
      scheme: bearer
      description: A line of `--read-token-file`. It changes nothing, and reads no disk and no key.

  parameters:
    limit:
      name: limit
      in: query
      description: The most items in a page. Without it, all are listed and there is no `next`.
      schema: {type: integer, minimum: 1, maximum: 1000}
      example: 100
    ownerFilter:
      name: owner
      in: query
      description: Only those of this owner.
      schema: {type: string}
      example: physics

  schemas:
    Error:
      type: object
      required: [error]
      properties:
        error: {type: string, description: "The cause, and then the cure."}
        kind: {type: string, enum: [unbootable], description: Only where a caller may act on it.}
    Count: {type: integer, minimum: 0}
    Owner:
      description: Any label, such as a project's id, with no control characters or outer spaces.
      type: [string, "null"]
      minLength: 1
      maxLength: 255
      pattern: '^[^\x00-\x20\x7f-\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]([^\x00-\x1f\x7f-\x9f]*[^\x00-\x20\x7f-\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000])?$'
    Damaged:
      description: Only if there are any. The records that the list lacks, since they cannot be read.
      type: array
      items:
        type: object
        required: [key, problem]
        properties:
          key: {type: string, description: "In the store, such as `images/debian`."}
          problem: {type: string, description: With its cure.}
    Next:
      description: Only in answer to a `limit`. The next page's `marker`, or null on the last page.
      type: [string, "null"]

  responses:
    Healthy:
      description: All is well.
      content:
        application/json:
          schema:
            type: object
            required: [status]
            properties:
              status: {type: string, const: ok}
          example: {status: ok}
    Done:
      description: Done.
    Refused:
      description: The request is malformed, or what it brings cannot be used.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
          example: {error: "the JSON body is not valid: missing field `node`"}
    Unauthorized:
      description: The token is missing or wrong.
      headers:
        WWW-Authenticate: {required: true, schema: {type: string, const: Bearer}}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
          example: {error: "the token is missing or wrong"}
    Forbidden:
      description: The token is read-only, or a web page calls a service that has no token.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
          example: {error: "the token is read-only, so it changes nothing and reads no disk"}
    NotFound:
      description: There is no such image, deployment, transfer or checkpoint.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
          example: {error: "there is no image named debian; list the images, or import it first"}
    TimedOut:
      description: The body stopped coming for `--http-timeout`.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
          example: {error: "the rest of the body did not come in time; send it again"}
    Conflict:
      description: The present state does not allow it.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
          example: {error: "an import as debian is running; wait for its end"}
    TooLarge:
      description: The body, the image or the config drive is past its limit.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
          example: {error: "the body is too large"}
    Failure:
      description: A record or chunk is damaged, or the service failed.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
          example: {error: "images/debian in the store is damaged"}
    Outage:
      description: The store cannot be used at the moment. Try again.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
          example: {error: "the store does not answer; see the service's log"}
