openapi: 3.1.0
info:
  title: Andon
  version: "1"
  description: The HTTP API of an Andon host. A token is needed only where the config has `[tokens]`.
security: [{}, {token: []}]

paths:
  /v1/events:
    post:
      summary: Publish one event, an array, or JSON Lines; all or none
      parameters:
        - &wait {name: wait, in: query, description: "`true`, or plugin names with commas between", schema: {type: string}}
        - {name: dry_run, in: query, schema: {type: boolean}}
        - &traceparent {name: traceparent, in: header, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {oneOf: [{$ref: "#/components/schemas/Event"}, {type: array, items: {$ref: "#/components/schemas/Event"}}]}
          application/x-ndjson: {schema: {type: string}}
      responses: &published
        "200": {description: Tried or only checked, content: {application/json: {schema: {$ref: "#/components/schemas/Published"}}}}
        "202": {description: On disk, content: {application/json: {schema: {$ref: "#/components/schemas/Published"}}}}
        default: &refused {$ref: "#/components/responses/Refused"}
  /v1/system/{routing_key}:
    post:
      summary: Publish any JSON as a system event
      parameters:
        - {name: routing_key, in: path, required: true, schema: {type: string}}
        - &uid {name: uid, in: query, schema: {type: string}}
        - &tenant {name: tenant, in: query, schema: {type: string}}
        - *wait
        - *traceparent
      requestBody: {required: true, content: {application/json: {schema: {}}}}
      responses: *published
  /v1/events/{uid}:
    get:
      summary: An event's life
      parameters: [{name: uid, in: path, required: true, schema: {type: string}}, *tenant]
      responses:
        "200": {description: Its life, content: {application/json: {schema: {$ref: "#/components/schemas/Trace"}}}}
        default: *refused
  /v1/status:
    get:
      summary: What the service is doing
      responses:
        "200": {description: The status, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: *refused
  /v1/state:
    get:
      summary: A plugin's state
      parameters:
        - {name: plugin, in: query, required: true, schema: {type: string}}
        - *tenant
        - &key {name: key, in: query, schema: {type: string}}
        - &after {name: after, in: query, description: The `next` of the page before, schema: {type: string}}
        - &limit {name: limit, in: query, schema: {type: integer, default: 1000, maximum: 10000}}
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/States"}}}}
        default: *refused
  /v1/plugins:
    get:
      summary: The plugins
      responses:
        "200": {description: All of them, content: {application/json: {schema: {$ref: "#/components/schemas/Plugins"}}}}
        default: *refused
  /v1/plugins/{name}/{order}:
    post:
      summary: Give a plugin an order
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
        - {name: order, in: path, required: true, schema: {enum: [pause, resume, rollback, accept, retire]}}
      requestBody: &note {content: {application/json: {schema: {$ref: "#/components/schemas/Note"}}}}
      responses:
        "200": {description: The plugin, content: {application/json: {schema: {$ref: "#/components/schemas/Plugin"}}}}
        default: *refused
  /v1/dead:
    get:
      summary: Dead letters, oldest first
      parameters:
        - &plugin {name: plugin, in: query, schema: {type: string}}
        - {name: cause, in: query, schema: {$ref: "#/components/schemas/Cause"}}
        - *tenant
        - *key
        - *uid
        - {name: since, in: query, description: A time or an age such as 2h, schema: {type: string}}
        - {name: until, in: query, description: A time or an age such as 2h, schema: {type: string}}
        - *after
        - *limit
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/DeadLetters"}}}}
        default: *refused
  /v1/dead/groups:
    get:
      summary: How many dead letters each plugin has of each cause
      responses:
        "200": {description: All groups, content: {application/json: {schema: {$ref: "#/components/schemas/DeadGroups"}}}}
        default: *refused
  /v1/dead/{id}:
    get:
      summary: One dead letter, whole
      parameters: [&id {name: id, in: path, required: true, schema: {type: integer}}]
      responses:
        "200": {description: The letter, content: {application/json: {schema: {$ref: "#/components/schemas/DeadLetter"}}}}
        default: *refused
  /v1/dead/replay:
    post:
      summary: Hand dead letters to their plugins again
      requestBody: &choice {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Choice"}}}}
      responses: &tally
        "200": {description: How many, content: {application/json: {schema: {$ref: "#/components/schemas/Tally"}}}}
        default: *refused
  /v1/dead/discard:
    post:
      summary: Delete dead letters for good
      requestBody: *choice
      responses: *tally
  /v1/alerts:
    get:
      summary: Alerts, oldest first
      parameters:
        - {name: status, in: query, schema: {enum: [open, cleared, notice], default: open}}
        - *plugin
        - *tenant
        - *after
        - *limit
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/Alerts"}}}}
        default: *refused
  /v1/alerts/{id}:
    get:
      summary: One alert, with each message that was sent about it
      parameters: [*id]
      responses: &alert
        "200": {description: The alert, content: {application/json: {schema: {$ref: "#/components/schemas/Alert"}}}}
        default: *refused
  /v1/alerts/{id}/clear:
    post:
      summary: Clear an open alert
      parameters: [*id]
      requestBody: *note
      responses: *alert
  /v1/switches:
    get:
      summary: What is off
      responses: &switches
        "200": {description: All that is off, content: {application/json: {schema: {$ref: "#/components/schemas/Switches"}}}}
        default: *refused
    post:
      summary: Turn an event ID or an alert name off or on
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Flip"}}}}
      responses: *switches
  /v1/audit:
    get:
      summary: What operators have done, newest first
      parameters: [*after, *limit]
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/Deeds"}}}}
        default: *refused
  /metrics:
    get:
      summary: Metrics, for Prometheus
      responses: &plain
        "200": {description: Text, content: {text/plain: {schema: {type: string}}}}
        default: *refused
  /healthz:
    get: {summary: The process is alive, security: [], responses: *plain}
  /readyz:
    get: {summary: Plugins are loaded and the store takes events, security: [], responses: *plain}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: The publish token may only publish. The admin token may do everything.}
  responses:
    Refused:
      description: A refusal. 503 comes with Retry-After.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error: &text {type: string}
              event: {type: object, properties: {index: &count {type: integer}, error: *text}}
  schemas:
    Event:
      type: object
      required: [event_id]
      additionalProperties: true
      properties:
        event_id: &either {type: [integer, string]}
        uid: &scalar {type: [string, integer, "null"]}
        tenant: *scalar
        key: *scalar
        time: *scalar
        deliver_at: *scalar
        data: {}
    Published:
      type: object
      required: [accepted, duplicates, uids]
      properties:
        accepted: *count
        duplicates: *count
        uids: &texts {type: array, items: *text}
        results:
          type: array
          items:
            type: object
            properties:
              uid: *text
              plugin: &maybe {type: [string, "null"]}
              outcome: {enum: [done, waiting, dead]}
              reason: *maybe
    Note: {type: object, properties: {by: *maybe, why: *text}}
    Cause: {enum: [retry, reject, trap, timeout, limit, unhandled, unreadable, unroutable, broker]}
    Status:
      type: object
      required: [service, waiting, dead, plugins]
      properties:
        service: *text
        waiting: *count
        dead: *count
        scheduled: *count
        outbox: *count
        duplicates: *count
        without_uid: *count
        intake_stopped: *maybe
        stalled:
          description: The host's own work that keeps failing, and is tried again
          type: array
          items: {type: object, required: [what, reason, since], properties: {host: *text, what: *text, reason: *text, since: *text}}
        plugins: {type: array, items: {$ref: "#/components/schemas/Plugin"}}
        broker:
          type: [array, "null"]
          items:
            type: object
            properties:
              host: *text
              role: {enum: [consume, relay]}
              name: *text
              state: {enum: [connecting, up, blocked, down, held]}
              reason: *text
              messages: *count
              caught_up: {type: boolean, description: Whether a consumed queue has been read up to the depth that it had when the link came up}
              ready: &maybe_count {type: [integer, "null"]}
        hosts:
          description: Null unless the store is PostgreSQL
          type: [array, "null"]
          items:
            type: object
            properties:
              name: *text
              partitions: *count
              intake_stopped: *maybe
              differs: {type: object, description: Its version of each plugin that the hosts differ on, additionalProperties: *maybe}
        latency:
          description: The events done since the start, by how long after their arrival
          type: array
          items: {type: object, properties: {within_ms: {type: [number, "null"]}, count: *count}}
    Plugin:
      type: object
      required: [name, version, status, done, waiting, dead]
      properties:
        name: *text
        version: *maybe
        label: *maybe
        status: {enum: [loading, serving, paused, runaway, breaker_open, missing, refused, retired]}
        done: *count
        waiting: *count
        dead: *count
        subscriptions: *texts
        previous: *maybe
        error: *maybe
        limits: {type: [object, "null"], properties: {timeout_ms: *count, memory_bytes: *count, concurrency: *count}}
        used: {type: object, properties: {longest_call_ms: {type: number}, largest_instance_bytes: *count, running: *count}}
        calls:
          type: object
          properties: {done: *count, retry: *count, reject: *count, trap: *count, timeout: *count, limit: *count}
    DeadLetter:
      type: object
      required: [id, uid, event_id, plugin, cause, reason, attempts]
      properties:
        id: *count
        uid: *maybe
        event_id: *maybe_count
        tenant: *maybe
        key: *maybe
        plugin: *maybe
        version: *maybe
        cause: {$ref: "#/components/schemas/Cause"}
        reason: *text
        attempts: *count
        at: &time {type: string, format: date-time}
        attempted_at: {type: array, items: *time}
        backtrace: *maybe
        event: {oneOf: [{type: "null"}, {$ref: "#/components/schemas/Event"}]}
        message: {type: [object, "null"], description: A message that could not be read, additionalProperties: *maybe}
    Choice:
      type: object
      properties:
        ids: {type: array, items: *count}
        all: &flag {type: boolean}
        plugin: *maybe
        cause: {$ref: "#/components/schemas/Cause"}
        tenant: *maybe
        key: *maybe
        uid: *maybe
        since: *maybe
        until: *maybe
        dry_run: *flag
        by: *maybe
        why: *text
        rate: {type: string, description: For a replay, examples: [100/s]}
        event: {$ref: "#/components/schemas/Event", description: To replay in place of the one letter chosen}
    Tally:
      type: object
      properties:
        replayed: *count
        discarded: *count
        skipped: *count
        switched_off: {type: integer, description: "How many of those skipped have an event that is switched off, if any do"}
        dry_run: *flag
    Trace:
      type: object
      required: [uid, events, steps, dead]
      properties:
        uid: *text
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
        dead: {type: array, items: {$ref: "#/components/schemas/DeadLetter"}}
        steps:
          type: array
          items:
            type: object
            required: [step, at, event_id, tenant]
            properties:
              step: {enum: [received, delayed, done, failed, dead, replayed, discarded, dropped, switched_off, cancelled, queued, relayed]}
              at: *time
              event_id: *count
              tenant: *text
              source: {enum: [http, broker, schedule, emit, replay, host, outbox]}
              destination: *text
              plugin: *maybe
              version: *maybe
              attempt: *count
              emitted: {type: array, items: {type: object, properties: {event_id: *count, uid: *text}}}
              cause: {$ref: "#/components/schemas/Cause"}
              reason: *text
              until: *time
              id: *count
              by: *text
              why: *text
              corrected_as: *maybe
    Alert:
      type: object
      required: [id, plugin, tenant, key, name, level, text]
      properties:
        id: *count
        uid: *text
        plugin: *text
        tenant: *text
        key: *maybe
        name: *text
        level: {enum: [notice, warning, alarm]}
        text: *text
        to: *texts
        data: {}
        status: {enum: [open, cleared, notice]}
        raised_at: *time
        updated_at: *time
        cleared_at: *maybe
        cleared_by: *maybe
        sends:
          type: array
          items:
            type: object
            properties:
              {plugin: *text, outcome: {enum: [queued, waiting, sent, dead]}, attempts: *count, reason: *maybe, at: *time, uid: *maybe}
    Flip:
      type: object
      required: ["on"]
      properties: {"on": *flag, event_id: *either, alert: *text, tenant: *scalar, by: *maybe, why: *text}
    Plugins: {type: object, properties: {next: *maybe, items: {type: array, items: {$ref: "#/components/schemas/Plugin"}}}}
    Alerts: {type: object, properties: {next: *maybe, items: {type: array, items: {$ref: "#/components/schemas/Alert"}}}}
    DeadLetters: {type: object, properties: {next: *maybe, items: {type: array, items: {$ref: "#/components/schemas/DeadLetter"}}}}
    DeadGroups:
      type: object
      properties:
        next: *maybe
        items: {type: array, items: {type: object, properties: {plugin: *text, cause: {$ref: "#/components/schemas/Cause"}, count: *count}}}
    States:
      type: object
      properties:
        next: *maybe
        items: {type: array, items: {type: object, properties: {tenant: *text, key: *text, name: *text, value: {}}}}
    Switches:
      type: object
      properties:
        next: *maybe
        items: {type: array, items: {type: object, properties: {tenant: *maybe, event_id: *maybe_count, alert: *maybe}}}
    Deeds:
      type: object
      properties:
        next: *maybe
        items:
          type: array
          items: {type: object, properties: {id: *count, at: *time, by: *text, why: *text, action: *text, subject: *text, count: *maybe_count}}
