//! Golden bytes: what the released Andon writes for each stored type, every variant included.
//!
//! `golden.txt` has a name and the bytes in hex on each line. Its lines never change, since stores
//! out there hold such bytes. A new type or variant gets a new sample and a new line, which the
//! failing test prints.

use std::{collections::BTreeMap, sync::Arc};

use andon_engine::Writer;
use andon_model::*;
use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    encoding::{pack_details, pack_outbox_row, pack_timer},
    sqlite::Sqlite,
};

const GOLDEN: &str = include_str!("golden.txt");
const AT_MS: i64 = 1_577_934_245_678;
const VERSION: Version = Version(0x0123_4567_89AB_CDEF);
const CAUSES: [(&str, Cause); 9] = [
    ("retry", Cause::Retry),
    ("reject", Cause::Reject),
    ("trap", Cause::Trap),
    ("timeout", Cause::Timeout),
    ("limit", Cause::Limit),
    ("unhandled", Cause::Unhandled),
    ("unreadable", Cause::Unreadable),
    ("broker", Cause::Broker),
    ("unroutable", Cause::Unroutable),
];

/// Collects the samples that differ from their golden bytes, so that one run shows them all.
#[derive(Default)]
struct Samples {
    differing: Vec<String>,
}

impl Samples {
    /// Expects these very bytes, and says whether they are.
    fn bytes(&mut self, name: &str, bytes: &[u8]) -> bool {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let line = format!("{name} {hex}");
        let is_golden = GOLDEN.lines().any(|golden| golden == line);
        if !is_golden {
            self.differing.push(line);
        }
        is_golden
    }

    /// Expects the value to be written as the golden bytes, and those to be read without loss.
    fn value<T: Serialize + DeserializeOwned>(&mut self, name: &str, value: T) {
        let written = postcard::to_stdvec(&value).unwrap();
        if self.bytes(name, &written) {
            let read: T = postcard::from_bytes(&written).unwrap();
            assert_eq!(postcard::to_stdvec(&read).unwrap(), written, "{name}");
        }
    }

    #[track_caller]
    fn assert_golden(self) {
        assert!(
            self.differing.is_empty(),
            "these are not as in golden.txt:\n{}\n",
            self.differing.join("\n")
        );
    }
}

// No two fields of a sample have the same value, so that swapping them changes the bytes.

fn event() -> Arc<Event> {
    Arc::new(Event {
        id: EventId::new(1, 2),
        uid: "uid".into(),
        tenant: "tenant".into(),
        key: Some("钥匙".into()),
        time_ms: AT_MS,
        meta: vec![("shift".into(), "night".into())],
        data: r#"{"n":1}"#.into(),
        cascade: Cascade {
            root: 300,
            depth: 200,
        },
    })
}

fn state_key(kind: StateKind) -> StateKey {
    StateKey {
        kind,
        tenant: "tenant".into(),
        key: "key".into(),
        name: "name".into(),
    }
}

fn failure() -> Failure {
    Failure {
        cause: Cause::Trap,
        reason: "reason".into(),
        backtrace: Some("backtrace".into()),
    }
}

fn alert() -> Box<Alert> {
    Box::new(Alert {
        uid: "uid".into(),
        plugin: "plugin".into(),
        key: state_key(StateKind::Alert),
        status: AlertStatus::Open,
        level: AlertLevel::Warning,
        peak: AlertLevel::Alarm,
        text: "text".into(),
        to: vec!["fitters".into()],
        data: "{}".into(),
        raised_ms: AT_MS,
        updated_ms: AT_MS + 1,
        cleared_by: Some("ann".into()),
    })
}

fn plugin() -> Name {
    "plugin".into()
}

#[test]
fn events_jobs_and_dead_letters_are_stored_as_released() {
    let mut samples = Samples::default();
    samples.value("event", event());
    let progress = Progress {
        arrived_ms: AT_MS,
        attempts_ms: vec![1, -2],
        due_ms: Progress::NEVER_MS,
        postponed_since_ms: Some(3),
    };
    samples.value("progress", progress);
    for (name, cause) in CAUSES {
        samples.value(&format!("cause.{name}"), cause);
        assert_eq!(cause.to_string(), name);
    }

    let body = Body {
        bytes: Bytes::from_static(b"\xFFbytes"),
        content_type: Some("type".into()),
        content_encoding: Some("encoding".into()),
        message_id: Some("id".into()),
        queue: "queue".into(),
        exchange: "exchange".into(),
        routing_key: "routing.key".into(),
        headers: vec![("header".into(), "value".into())],
    };
    samples.value("payload.event", Payload::Event(event()));
    samples.value("payload.unreadable", Payload::Unreadable(Box::new(body)));
    let letter = DeadLetter {
        id: 7,
        plugin: Some(plugin()),
        version: Some(VERSION),
        at_ms: AT_MS,
        attempts_ms: vec![1, 2],
        failure: failure(),
        payload: Payload::Event(event()),
    };
    samples.bytes("dead_letter.details", &pack_details(&letter).unwrap());
    samples.assert_golden();
}

#[test]
fn what_is_scheduled_relayed_or_passed_between_hosts_is_stored_as_released() {
    let mut samples = Samples::default();
    samples.value("destination.queue", Destination::Queue("queue".into()));
    samples.value("destination.broadcast", Destination::Broadcast);
    samples.value(
        "destination.exchange",
        Destination::Exchange("exchange".into()),
    );
    let headers = HeaderNames {
        uid: Some("uid".into()),
        tenant: None,
        key: Some("key".into()),
        time: Some("at".into()),
    };
    let publication = Publication {
        exchange: "exchange".into(),
        routing_key: "a.b".into(),
        bare: Some(headers),
    };
    let published = Destination::Published(Arc::new(publication));
    samples.bytes(
        "outbox_row.published",
        &pack_outbox_row(&event(), &published).unwrap(),
    );
    samples.value("destination.published", published);
    samples.value("target.other_services", Target::OtherServices);
    samples.value(
        "switch.runaway",
        Switch::Runaway {
            plugin: plugin(),
            version: VERSION,
        },
    );
    samples.value("target.subscribers", Target::Subscribers);
    samples.value("target.plugin", Target::Plugin(plugin()));
    samples.value("target.relay", Target::Relay(Destination::Broadcast));
    samples.value("target.open_alerts", Target::OpenAlerts);
    samples.value(
        "scheduled",
        Scheduled {
            event: event(),
            target: Target::Plugin(plugin()),
        },
    );
    let timer = TimerName {
        plugin: plugin(),
        key: state_key(StateKind::Timer),
    };
    samples.bytes("timer", &pack_timer(&timer).unwrap());

    let wait = WaitRequest {
        host: 3,
        number: 4,
        plugins: Some(vec![plugin()]),
    };
    let inbound = |target| Inbound {
        event: event(),
        target,
        deliver_at_ms: Some(AT_MS + 1),
        arrived_ms: AT_MS + 2,
    };
    let events = vec![
        inbound(Ok(Target::Subscribers)),
        inbound(Err(Box::new(failure()))),
    ];
    samples.value("inbox_row", (Some(wait), events));
    for (name, outcome) in [
        ("done", WaitStatus::Done),
        ("waiting", WaitStatus::Waiting),
        ("dead", WaitStatus::Dead),
    ] {
        let result = CallResult {
            uid: "uid".into(),
            plugin: Some(plugin()),
            outcome,
            reason: Some("reason".into()),
        };
        samples.value(&format!("call_result.{name}"), result);
    }
    samples.assert_golden();
}

#[test]
fn state_keys_are_stored_as_released() {
    let mut samples = Samples::default();
    let kinds = [
        ("state", StateKind::State),
        ("timer", StateKind::Timer),
        ("alert", StateKind::Alert),
        ("host", StateKind::Host),
    ];
    for (name, kind) in kinds {
        samples.value(&format!("cell.{name}"), state_key(kind));
        samples.bytes(&format!("cell.{name}.column"), &[kind as u8]);
    }

    // The types of these two are private to the host's schedules and its self-monitoring. The test
    // of the released stores shows that the host still reads them.
    let schedule_mark = ("0 0 1 7 * UTC".to_owned(), AT_MS);
    let known_troubles = BTreeMap::from([((Name::from("backlog"), plugin()), (2_i64, true))]);
    for (name, change) in [
        (
            "host_cell.schedule_mark",
            Change::remember(StateKey::host("schedule", "yearly"), &schedule_mark),
        ),
        (
            "host_cell.known_troubles",
            Change::remember(StateKey::host("troubles", ""), &known_troubles),
        ),
    ] {
        let Ok(Change::SetState { plugin, key, value }) = change else {
            panic!("{name} sets no state")
        };
        samples.value(name, (plugin, key, value));
    }
    samples.assert_golden();
}

#[test]
fn alerts_and_sends_are_stored_as_released() {
    let mut samples = Samples::default();
    samples.value("alert", alert());
    for level in [AlertLevel::Notice, AlertLevel::Warning, AlertLevel::Alarm] {
        samples.value(&format!("alert_level.{level}"), level);
    }
    for status in [AlertStatus::Open, AlertStatus::Cleared, AlertStatus::Notice] {
        samples.value(&format!("alert_status.{status}"), status);
    }
    for outcome in [
        SendOutcome::Queued,
        SendOutcome::Waiting,
        SendOutcome::Sent,
        SendOutcome::Dead,
    ] {
        let result = SendResult {
            outcome,
            attempt: 5,
            reason: Some("reason".into()),
            at_ms: AT_MS,
            uid: Some("uid".into()),
        };
        samples.value(&format!("send_result.{outcome}"), result);
    }
    samples.assert_golden();
}

#[test]
fn switches_the_audit_and_plugin_records_are_stored_as_released() {
    let mut samples = Samples::default();
    samples.value(
        "switch.event",
        Switch::Event {
            tenant: Some("tenant".into()),
            id: EventId::new(1, 2),
        },
    );
    samples.value(
        "switch.alert",
        Switch::Alert {
            tenant: None,
            name: "name".into(),
        },
    );
    samples.value("switch.plugin", Switch::Plugin(plugin()));
    let entry = AuditEntry::new("by", "why", "action", "subject", AT_MS);
    samples.value(
        "audit_entry",
        AuditEntry {
            uid: "uid".into(),
            count: Some(300),
            ..entry
        },
    );

    samples.value("version_of_a_file", Version::of(b"\0asm"));
    let standings = [
        ("unproven", Standing::Unproven),
        ("probation", Standing::Probation),
        ("healthy", Standing::Healthy),
    ];
    for (name, standing) in standings {
        let record = PluginRecord {
            serving: VERSION,
            standing,
            previous: Some(Version(1)),
            rolled_back: Some(Version(2)),
            subscriptions: vec![
                Subscription::Event(EventId::new(1, 2)),
                Subscription::Module(255),
            ],
            retired: true,
        };
        samples.value(&format!("plugin_record.{name}"), record);
    }
    samples.assert_golden();
}

#[test]
fn counts_are_named_as_released() {
    for (name, count) in [
        ("done", Count::Done),
        ("waiting", Count::Waiting),
        ("dead:trap", Count::Dead(Cause::Trap)),
        ("scheduled", Count::Scheduled),
        ("outbox", Count::Outbox),
        ("duplicates", Count::Duplicates),
        ("anonymous", Count::Anonymous),
        ("edits", Count::Edits),
    ] {
        assert_eq!(count.name(), name);
    }
}

#[test]
fn history_is_stored_as_released() {
    let mut samples = Samples::default();
    samples.value("record", Record::new(&event(), AT_MS + 1, Step::Dropped));
    for (name, source) in [
        ("http", Source::Http),
        ("broker", Source::Broker),
        ("schedule", Source::Schedule),
        ("emit", Source::Emit),
        ("replay", Source::Replay),
        ("host", Source::Host),
        ("outbox", Source::Outbox),
    ] {
        samples.value(&format!("source.{name}"), source);
    }

    let version = Some(VERSION);
    let cause = Cause::Timeout;
    let reason = || "reason".to_owned();
    let emitted = vec![(EventId::new(3, 4), "emitted".into())];
    for (name, step) in [
        (
            "received",
            Step::Received {
                event: event(),
                source: Source::Broker,
            },
        ),
        ("delayed", Step::Delayed { until_ms: AT_MS }),
        ("dropped", Step::Dropped),
        (
            "queued",
            Step::Queued {
                destination: Destination::Broadcast,
            },
        ),
        (
            "relayed",
            Step::Relayed {
                destination: Destination::Broadcast,
            },
        ),
        (
            "done",
            Step::Done {
                plugin: plugin(),
                version,
                attempt: 5,
                emitted,
            },
        ),
        ("cancelled", Step::Cancelled { plugin: plugin() }),
        (
            "failed",
            Step::Failed {
                plugin: plugin(),
                version,
                attempt: 5,
                cause,
                reason: reason(),
                retry_ms: AT_MS,
            },
        ),
        (
            "dead",
            Step::Dead {
                plugin: Some(plugin()),
                version,
                attempt: 5,
                cause,
                reason: reason(),
                id: 300,
            },
        ),
        (
            "replayed",
            Step::Replayed {
                id: 300,
                by: "by".into(),
                why: "why".into(),
                corrected_as: Some("new".into()),
            },
        ),
        (
            "discarded",
            Step::Discarded {
                id: 300,
                by: "by".into(),
                why: "why".into(),
            },
        ),
        ("switched_off", Step::SwitchedOff),
    ] {
        samples.value(&format!("step.{name}"), step);
    }
    samples.assert_golden();
}

#[test]
fn the_effects_in_andon_calls_are_stored_as_released() {
    let mut samples = Samples::default();
    let effects = Effects {
        state: vec![
            (
                state_key(StateKind::State),
                Some(Bytes::from_static(b"value")),
            ),
            (state_key(StateKind::Timer), None),
        ],
        emits: vec![Emit {
            event: event(),
            due_ms: Some(AT_MS + 1),
        }],
        acts: vec![Act::CancelTimer(state_key(StateKind::Timer))],
        bytes: 300,
    };
    samples.value("effects", effects);
    for (name, act) in [
        (
            "set_timer",
            Act::SetTimer {
                key: state_key(StateKind::Timer),
                due_ms: AT_MS + 1,
                event: event(),
            },
        ),
        (
            "cancel_timer",
            Act::CancelTimer(state_key(StateKind::Timer)),
        ),
        ("raise", Act::Raise(alert())),
        (
            "clear",
            Act::Clear {
                key: state_key(StateKind::Alert),
                by: "by".into(),
            },
        ),
        ("save_alert", Act::SaveAlert(alert())),
        (
            "carry",
            Act::Carry(Box::new(Carried {
                alert_uid: "uid".into(),
                timer: state_key(StateKind::Timer),
            })),
        ),
    ] {
        samples.value(&format!("act.{name}"), act);
    }
    samples.assert_golden();
}

#[test]
fn fingerprints_and_partitions_are_hashed_as_released() {
    let mut samples = Samples::default();
    samples.value("fingerprint", event().fingerprint());
    let meta = vec![
        ("specversion".into(), "1.0".into()),
        ("source".into(), "/press".into()),
    ];
    samples.value(
        "fingerprint.cloud_event",
        Event {
            meta,
            ..Event::clone(&event())
        }
        .fingerprint(),
    );
    let relayed = Record::new(&event(), AT_MS, Step::Dropped)
        .passing(Some(&Destination::Queue("queue".into())));
    samples.value("fingerprint.passing_through", relayed.fingerprint);

    // There are only 64 partitions, so one sample could match by chance.
    let names = [
        "a",
        "key",
        "钥匙",
        "troubles",
        "tidy",
        "a key that is longer than sixteen bytes",
    ];
    let partition = |tenant: &str, key: Option<&str>| {
        let event = Event::new(
            EventId(1),
            tenant.into(),
            key.map(Name::from),
            String::new(),
        );
        i64::from(Partition::of(&event))
    };
    samples.value(
        "partition.by_key",
        names.map(|key| partition("tenant", Some(key))),
    );
    samples.value(
        "partition.without_key",
        names.map(|tenant| partition(tenant, None)),
    );
    samples.value(
        "partition.by_name",
        names.map(|name| i64::from(Partition::named(name))),
    );
    samples.assert_golden();
}

/// A SQLite store, and a second connection to read the forms that are private to it.
struct SqliteTables {
    writer: crate::sqlite::SqliteWriter,
    file: rusqlite::Connection,
    _folder: tempfile::TempDir,
}

impl SqliteTables {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // With no window, the uid log is sealed as soon as the dedup clock has moved.
        let retention = Retention {
            dedup: "0s".parse().unwrap(),
            ..Retention::default()
        };
        let (_, writer) = Sqlite::open(folder.path(), retention, u64::MAX).unwrap();
        let file = rusqlite::Connection::open(folder.path().join("andon.db")).unwrap();
        Self {
            writer,
            file,
            _folder: folder,
        }
    }

    fn commit(&mut self, number: u64, changes: Vec<Change>, history: Vec<Record>) {
        self.writer
            .commit(&Commit {
                number,
                changes,
                history,
                ..Commit::default()
            })
            .unwrap();
    }

    fn first(&self, sql: &str) -> Vec<u8> {
        self.file.query_row(sql, [], |row| row.get(0)).unwrap()
    }
}

#[test]
fn the_state_log_and_the_history_are_stored_as_released() {
    let mut tables = SqliteTables::new();
    let value = Some(Bytes::from_static(b"value"));
    let changes = vec![Change::SetState {
        plugin: plugin(),
        key: state_key(StateKind::State),
        value,
    }];
    tables.commit(
        300,
        changes,
        vec![Record::new(&event(), AT_MS, Step::Dropped)],
    );

    let mut samples = Samples::default();
    samples.bytes(
        "sqlite.cell_log",
        &tables.first("SELECT writes FROM cell_log"),
    );
    samples.bytes(
        "sqlite.history",
        &tables.first("SELECT records FROM history"),
    );
    samples.bytes(
        "sqlite.uid_entry.history_only",
        &tables.first("SELECT entries FROM uid_log"),
    );
    samples.assert_golden();
}

#[test]
fn the_uid_index_is_stored_as_released() {
    let received = |uid: &str| {
        let event = Arc::new(Event {
            uid: uid.into(),
            ..Event::clone(&event())
        });
        Record::new(
            &event,
            AT_MS,
            Step::Received {
                event: event.clone(),
                source: Source::Http,
            },
        )
    };
    let mut tables = SqliteTables::new();
    let mut samples = Samples::default();
    tables.commit(300, Vec::new(), vec![received("uid")]);
    samples.bytes(
        "sqlite.uid_entry",
        &tables.first("SELECT entries FROM uid_log"),
    );

    // Enough for a filter of two blocks.
    let history = (0..40)
        .map(|number| received(&number.to_string()))
        .collect();
    tables.commit(301, Vec::new(), history);
    std::thread::sleep(std::time::Duration::from_millis(5));
    tables.writer.maintain(true).unwrap();
    samples.bytes(
        "sqlite.uid_filter",
        &tables.first("SELECT filter FROM uid_segments"),
    );
    samples.bytes(
        "sqlite.uid_block.start",
        &tables.first("SELECT substr(entries, 1, 72) FROM uid_blocks"),
    );
    samples.bytes(
        "sqlite.uid_block.last_entry",
        &tables.first("SELECT last_entry FROM uid_blocks"),
    );
    samples.assert_golden();
}
