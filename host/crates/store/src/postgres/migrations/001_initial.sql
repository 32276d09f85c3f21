-- The tables that SQLite has too hold the same bytes. Names are bytea, since they may hold any character.
-- `part` is a partition. Large values are not compressed, which would cost more than writing them.

CREATE TABLE service (
    -- Tells this store's rows from another's in a plugin's database.
    store_id bigint NOT NULL,
    -- Runs only while intake is up. The dedup window is measured on it.
    clock_ms bigint NOT NULL,
    ticked   timestamptz NOT NULL
);
INSERT INTO service VALUES (('x' || md5(gen_random_uuid()::text))::bit(64)::bigint, 0, now());

-- A row for each run of a host. Its id is its fencing token: once the row is gone, it can commit nothing.
CREATE TABLE hosts (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name      text NOT NULL,
    expires   timestamptz NOT NULL,
    willing   boolean NOT NULL DEFAULT false,
    intake_up boolean NOT NULL DEFAULT false,
    report    bytea NOT NULL DEFAULT ''
);

-- Apart from `hosts`, so that a long commit holds up no heartbeat.
CREATE TABLE progress (
    host          bigint PRIMARY KEY REFERENCES hosts ON DELETE CASCADE,
    commit_number bigint NOT NULL DEFAULT 0
);

-- The 64 partitions, and as number 64 the right to edit dead letters.
CREATE TABLE leases (
    part bigint PRIMARY KEY,
    host bigint REFERENCES hosts ON DELETE SET NULL
);
INSERT INTO leases SELECT generate_series(0, 64);

-- The high half of a job's number. A host takes a new one with its partitions, so that numbers rise within each.
CREATE SEQUENCE epochs;

-- Each host adds to rows of its own. Those of hosts that have gone are folded into host 0.
CREATE TABLE counts (
    host   bigint,
    plugin bytea,
    name   text,
    n      bigint NOT NULL,
    PRIMARY KEY (host, plugin, name)
) WITH (fillfactor = 20);

CREATE TABLE uids (fingerprint uuid PRIMARY KEY);

-- What to delete from `uids`, and when.
CREATE TABLE uid_log (
    id           bigserial PRIMARY KEY,
    clock_ms     bigint NOT NULL,
    fingerprints uuid[] NOT NULL
);
CREATE INDEX ON uid_log (clock_ms);
ALTER TABLE uid_log ALTER fingerprints SET STORAGE EXTERNAL;

-- Events that the owner of their partition has not taken yet.
CREATE TABLE inbox (
    id     bigserial PRIMARY KEY,
    part   bigint NOT NULL,
    count  bigint NOT NULL,
    -- (ask, events)
    events bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);
ALTER TABLE inbox ALTER events SET STORAGE EXTERNAL;

CREATE UNLOGGED TABLE answers (host bigint NOT NULL, answer bytea NOT NULL);
CREATE INDEX ON answers (host);

-- When each rate is next free, in microseconds.
CREATE UNLOGGED TABLE paces (name bigint PRIMARY KEY, next_us bigint NOT NULL);

CREATE TABLE waiting (
    seq      bigint PRIMARY KEY,
    plugin   bytea NOT NULL,
    progress bytea NOT NULL,
    event    bytea NOT NULL,
    part     bigint NOT NULL
) WITH (vacuum_truncate = false);
CREATE INDEX ON waiting (plugin, seq);

CREATE TABLE dead (
    id      bigint PRIMARY KEY,
    plugin  bytea NOT NULL,
    cause   text NOT NULL,
    tenant  bytea NOT NULL,
    key     bytea NOT NULL,
    uid     bytea NOT NULL,
    at_ms   bigint NOT NULL,
    details bytea NOT NULL,
    payload bytea NOT NULL,
    part    bigint NOT NULL
);
CREATE INDEX ON dead (plugin, id);
CREATE INDEX ON dead (plugin, cause, id);
CREATE INDEX ON dead (cause, id);
CREATE INDEX ON dead (tenant, id);
CREATE INDEX ON dead (key, id);
CREATE INDEX ON dead (uid, id);
CREATE INDEX ON dead (at_ms, id);

CREATE TABLE cells (
    plugin bytea,
    kind   bigint,
    tenant bytea,
    key    bytea,
    name   bytea,
    value  bytea NOT NULL,
    PRIMARY KEY (plugin, kind, tenant, key, name)
) WITH (fillfactor = 50);

CREATE TABLE scheduled (
    id        bigserial PRIMARY KEY,
    due_ms    bigint NOT NULL,
    timer     bytea,
    scheduled bytea NOT NULL,
    part      bigint NOT NULL
) WITH (vacuum_truncate = false);
CREATE INDEX ON scheduled (due_ms, id);
CREATE INDEX ON scheduled (timer) WHERE timer IS NOT NULL;

CREATE TABLE outbox (
    id          bigserial PRIMARY KEY,
    destination bytea NOT NULL,
    event       bytea NOT NULL,
    part        bigint NOT NULL
) WITH (vacuum_truncate = false);
CREATE INDEX ON outbox (destination, id);

CREATE TABLE alerts (
    id         bigserial PRIMARY KEY,
    uid        bytea NOT NULL UNIQUE,
    plugin     bytea NOT NULL,
    tenant     bytea NOT NULL,
    status     text NOT NULL,
    updated_ms bigint NOT NULL,
    rechecking bigint NOT NULL DEFAULT 0,
    alert      bytea NOT NULL
);
CREATE INDEX ON alerts (status, id);
CREATE INDEX ON alerts (status, plugin, id);
CREATE INDEX ON alerts (status, tenant, id);
CREATE INDEX ON alerts (updated_ms) WHERE status != 'open';

CREATE TABLE sends (
    id     bigserial PRIMARY KEY,
    alert  bigint NOT NULL REFERENCES alerts ON DELETE CASCADE,
    plugin bytea NOT NULL,
    timer  bytea NOT NULL,
    result bytea NOT NULL
);
CREATE INDEX ON sends (alert, id);
CREATE INDEX ON sends (timer);

CREATE TABLE switches (switch bytea PRIMARY KEY);

CREATE TABLE audit (
    id   bigserial PRIMARY KEY,
    uid  bytea NOT NULL UNIQUE,
    deed bytea NOT NULL
);

-- By the host's name, which outlasts a restart.
CREATE TABLE plugins (
    name     bytea,
    serving  bigint NOT NULL,
    previous bigint,
    record   bytea NOT NULL,
    host     text DEFAULT '',
    saved    timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (name, host)
);

CREATE TABLE versions (
    version bigint PRIMARY KEY,
    wasm    bytea NOT NULL,
    saved   timestamptz NOT NULL DEFAULT now()
);

-- One row for each commit, with the hashes of the uids that it tells of.
CREATE TABLE history (
    id      bigserial PRIMARY KEY,
    at_ms   bigint NOT NULL,
    records bytea NOT NULL,
    uids    bigint[] NOT NULL
);
CREATE INDEX ON history USING gin (uids);
ALTER TABLE history ALTER records SET STORAGE EXTERNAL, ALTER uids SET STORAGE EXTERNAL;
