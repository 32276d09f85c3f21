//! The SDK's behaviour, as a plugin's own tests see it.

use super::{Host, deliver};
use crate::{
    Plugin,
    http::{Request, Response},
    prelude::*,
};

#[derive(Deserialize)]
struct Order {
    lines: Vec<Line>,
}

#[derive(Deserialize)]
struct Line {
    count: u32,
}

fn on_order(order: Order, cx: &mut Context) -> Result {
    let ordered: u32 = order.lines.iter().map(|line| line.count).sum();
    cx.update("pieces", |pieces: &mut u32| *pieces += ordered)?;
    cx.emit(EventId::new(2, 1), &())?;
    cx.alarm("big", "a big order");
    cx.http(Request::get("https://erp.example/stock"))?
        .success()?;
    Ok(())
}

#[test]
fn data_that_does_not_fit_is_rejected_with_its_path() {
    let run = deliver(
        on_order,
        "o-1",
        json!({ "lines": [{ "count": 1 }, { "count": "two" }] }),
    );
    assert!(
        run.rejection()
            .unwrap()
            .starts_with("the data does not fit: lines[1].count: invalid type")
    );
}

#[test]
fn a_failed_call_leaves_nothing_behind() {
    let mut statuses = [200, 503].into_iter();
    let server = move |_: &Request| Response {
        status: statuses.next().unwrap(),
        headers: vec![],
        body: vec![],
    };
    let mut host = Host::new(Plugin::new("1").on(Module(1), on_order)).http(server);
    let order = json!({ "lines": [{ "count": 3 }] });

    assert_eq!(
        host.send(EventId::new(1, 1), "o-1", &order)
            .done()
            .emits()
            .len(),
        1
    );
    let failed = host.send(EventId::new(1, 1), "o-1", &order);
    assert_eq!(failed.result(), &retry("the server answered 503"));
    assert_eq!(failed.state("pieces"), Some(3));
    assert!(failed.emits().is_empty());
    assert!(failed.alerts().is_empty());
}

#[test]
fn a_statement_that_fails_fails_the_call_even_if_the_handler_goes_on() {
    let careless = |(): (), cx: &mut Context| {
        let _ = cx.sql("shop").execute("INSERT INTO t VALUES (?)", (1,));
        Ok(())
    };
    let mut host =
        Host::new(Plugin::new("1").on(Module(1), careless)).sql(|_| reject("a duplicate"));
    let run = host.send(EventId::new(1, 1), "k", ());
    assert_eq!(run.rejection(), Some("a duplicate"));
    assert!(run.statements().is_empty());
}

#[test]
fn state_without_a_key_rejects_the_event() {
    let run = deliver(on_order, "", json!({ "lines": [] }));
    assert!(run.rejection().unwrap().contains("no key"));
}

#[test]
fn an_events_own_handler_wins_over_its_modules() {
    let named = |name: &'static str| move |(): (), cx: &mut Context| cx.set("by", &name);
    let mut host = Host::new(
        Plugin::new("1")
            .on(Module(1), named("module"))
            .on(EventId::new(1, 2), named("own")),
    );
    assert_eq!(
        host.send(EventId::new(1, 2), "k", ()).state("by"),
        Some(json!("own"))
    );
    assert_eq!(
        host.send(EventId::new(1, 3), "k", ()).state("by"),
        Some(json!("module"))
    );
}

#[test]
#[should_panic(expected = "1:2 has two handlers")]
fn a_second_handler_for_one_event_is_refused() {
    Plugin::new("1")
        .on(EventId::new(1, 2), on_order)
        .on([EventId::new(1, 1), EventId::new(1, 2)], on_order);
}

#[test]
fn a_setting_is_read_as_the_type_asked_for() {
    let read = |(): (), cx: &mut Context| {
        let text = cx.setting::<String>("pin")?;
        let number = cx.setting::<u32>("pin")?;
        let list = cx.setting::<Vec<u8>>("list")?;
        cx.set("read", &json!([text, number, list]))
    };
    let mut host = Host::new(Plugin::new("1").on(Module(1), read))
        .setting("pin", "42")
        .setting("list", [1, 2]);
    assert_eq!(
        host.send(EventId::new(1, 1), "k", ()).state("read"),
        Some(json!(["42", 42, [1, 2]]))
    );
}

#[test]
fn a_setting_that_does_not_fit_is_named_and_not_quoted() {
    #[derive(serde::Deserialize)]
    #[serde(try_from = "String")]
    struct Picky;

    impl TryFrom<String> for Picky {
        type Error = String;

        fn try_from(text: String) -> std::result::Result<Self, String> {
            Err(format!("{text} will not do"))
        }
    }

    fn error<T: serde::de::DeserializeOwned + 'static>(value: Value) -> String {
        let read = |(): (), cx: &mut Context| {
            let error = cx.setting::<T>("key").err();
            cx.set("error", &format!("{error:?}"))
        };
        let mut host = Host::new(Plugin::new("1").on(Module(1), read)).setting("key", value);
        host.send(EventId::new(1, 1), "k", ())
            .state("error")
            .unwrap()
    }

    for (error, cause) in [
        (
            error::<u32>(json!("s3cr3t\", expected s3cr3t")),
            "invalid type: string, expected u32",
        ),
        (
            error::<u8>(json!(31337)),
            "invalid value: integer, expected u8",
        ),
        (
            error::<Vec<u8>>(json!([1, "s3cr3t"])),
            "[1]: invalid type: string, expected u8",
        ),
        (
            error::<crate::Level>(json!("s3cr3t")),
            "unknown variant, expected one of",
        ),
        (
            error::<Picky>(json!("s3cr3t")),
            "its type does not accept the value",
        ),
    ] {
        assert!(error.contains(&format!("does not fit: {cause}")), "{error}");
        assert!(
            !error.contains("s3cr3t") && !error.contains("31337"),
            "{error}"
        );
    }
}
