-- BLOB columns hold the types in store/rows.rs and store/history.rs, in postcard's format.
-- An absent plugin, tenant or key is ''.

CREATE TABLE progress (
    -- Tells this store's rows from another's in a plugin's database.
    store_id      INTEGER NOT NULL,
    commit_number INTEGER NOT NULL,
    last_seq      INTEGER NOT NULL,
    -- Runs only while intake is up. The dedup window is measured on it.
    clock_ms      INTEGER NOT NULL
) STRICT;
INSERT INTO progress VALUES (random(), 0, 0, 0);

CREATE TABLE counts (
    plugin TEXT NOT NULL,
    name   TEXT NOT NULL,
    n      INTEGER NOT NULL,
    PRIMARY KEY (plugin, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE waiting (
    seq      INTEGER PRIMARY KEY,
    plugin   TEXT NOT NULL,
    progress BLOB NOT NULL,
    event    BLOB NOT NULL
) STRICT;
CREATE INDEX waiting_by_plugin ON waiting (plugin);

CREATE TABLE dead (
    id       INTEGER PRIMARY KEY,
    plugin   TEXT NOT NULL,
    cause    TEXT NOT NULL,
    tenant   TEXT NOT NULL,
    key      TEXT NOT NULL,
    uid      TEXT NOT NULL,
    at_ms    INTEGER NOT NULL,
    -- (version, attempts, failure)
    details  BLOB NOT NULL,
    payload  BLOB NOT NULL
) STRICT;
CREATE INDEX dead_by_plugin ON dead (plugin);
CREATE INDEX dead_by_cause ON dead (cause);
CREATE INDEX dead_by_tenant ON dead (tenant);
CREATE INDEX dead_by_key ON dead (key);
CREATE INDEX dead_by_uid ON dead (uid);
CREATE INDEX dead_by_time ON dead (at_ms);

CREATE TABLE cells (
    plugin TEXT NOT NULL,
    kind   INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    key    TEXT NOT NULL,
    name   TEXT NOT NULL,
    value  BLOB NOT NULL,
    PRIMARY KEY (plugin, kind, tenant, key, name)
) STRICT, WITHOUT ROWID;

-- Writes that are not yet in `cells`; see store/sqlite/cells.rs.
CREATE TABLE cell_log (
    commit_number INTEGER PRIMARY KEY,
    -- ((plugin, cell), value) for each
    writes        BLOB NOT NULL
) STRICT;

CREATE TABLE scheduled (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    due_ms    INTEGER NOT NULL,
    -- (plugin, cell), for a timer
    timer     BLOB,
    scheduled BLOB NOT NULL
) STRICT;
CREATE INDEX scheduled_by_due ON scheduled (due_ms);
CREATE UNIQUE INDEX scheduled_by_timer ON scheduled (timer) WHERE timer IS NOT NULL;

CREATE TABLE outbox (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    destination BLOB NOT NULL,
    event       BLOB NOT NULL
) STRICT;
CREATE INDEX outbox_by_destination ON outbox (destination);

CREATE TABLE alerts (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    uid        TEXT NOT NULL UNIQUE,
    plugin     TEXT NOT NULL,
    tenant     TEXT NOT NULL,
    status     TEXT NOT NULL,
    updated_ms INTEGER NOT NULL,
    rechecking INTEGER NOT NULL DEFAULT 0,
    alert      BLOB NOT NULL
) STRICT;
CREATE INDEX alerts_by_status ON alerts (status);
CREATE INDEX alerts_by_plugin ON alerts (status, plugin);
CREATE INDEX alerts_by_tenant ON alerts (status, tenant);
CREATE INDEX alerts_closed ON alerts (updated_ms) WHERE status != 'open';

CREATE TABLE sends (
    id     INTEGER PRIMARY KEY,
    alert  INTEGER NOT NULL REFERENCES alerts ON DELETE CASCADE,
    plugin TEXT NOT NULL,
    -- (plugin, cell)
    timer  BLOB NOT NULL,
    result BLOB NOT NULL
) STRICT;
CREATE INDEX sends_by_alert ON sends (alert);
CREATE INDEX sends_by_timer ON sends (timer);

CREATE TABLE switches (switch BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

CREATE TABLE audit (
    id   INTEGER PRIMARY KEY,
    uid  TEXT NOT NULL UNIQUE,
    deed BLOB NOT NULL
) STRICT;

CREATE TABLE plugins (
    name     TEXT PRIMARY KEY,
    serving  INTEGER NOT NULL,
    previous INTEGER,
    record   BLOB NOT NULL
) STRICT;

CREATE TABLE versions (
    version INTEGER PRIMARY KEY,
    wasm    BLOB NOT NULL
) STRICT;

-- One row for each commit.
CREATE TABLE history (
    commit_number INTEGER PRIMARY KEY,
    at_ms         INTEGER NOT NULL,
    records       BLOB NOT NULL
) STRICT;

-- The uid index; see store/sqlite/uids.rs. An entry is a fingerprint and a commit number, big-endian.
CREATE TABLE uid_log (
    commit_number INTEGER PRIMARY KEY,
    entries       BLOB NOT NULL
) STRICT;

CREATE TABLE uid_segments (
    id       INTEGER PRIMARY KEY,
    clock_ms INTEGER NOT NULL,
    filter   BLOB NOT NULL
) STRICT;

CREATE TABLE uid_blocks (
    segment    INTEGER NOT NULL,
    last_entry BLOB NOT NULL,
    entries    BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX uid_blocks_in_order ON uid_blocks (segment, last_entry);
