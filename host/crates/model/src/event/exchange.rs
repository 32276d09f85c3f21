//! Other people's exchanges: which routing key is which event, and where a bare message has its
//! uid, tenant and key.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::{Error, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Body, EventId, Name};

/// One routing key or pattern that a module's queue is bound by, or that one of its events is
/// published with.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub queue: Name,
    pub exchange: Name,
    pub key: String,
    pub id: EventId,
    /// `Some` if the body is the data, with no envelope.
    pub bare: Option<Bare>,
}

/// How an event is published to someone else's exchange. It is stored with the event, by position,
/// so that a later change to the config does not touch what is on its way.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Publication {
    pub exchange: Name,
    pub routing_key: String,
    /// `Some` if the body is the data, with no envelope.
    pub bare: Option<HeaderNames>,
}

/// The headers that carry the fields of a message with no envelope.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HeaderNames {
    pub uid: Option<Name>,
    pub tenant: Option<Name>,
    pub key: Option<Name>,
    pub time: Option<Name>,
}

impl From<Route> for Publication {
    fn from(route: Route) -> Self {
        let header = |place| {
            if let Some(Place::Header(name)) = place {
                Some(name)
            } else {
                None
            }
        };
        let bare = route.bare.map(|places| HeaderNames {
            uid: header(places.uid),
            tenant: header(places.tenant),
            key: header(places.key),
            time: header(places.time),
        });
        Self {
            exchange: route.exchange,
            routing_key: route.key,
            bare,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bare {
    pub uid: Option<Place>,
    pub tenant: Option<Place>,
    pub key: Option<Place>,
    pub time: Option<Place>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Place {
    Pointer(Vec<String>),
    Header(Name),
}

impl TryFrom<String> for Place {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        if let Some(steps) = text.strip_prefix('/') {
            let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
            return Ok(Self::Pointer(steps.split('/').map(unescape).collect()));
        }
        if let Some(name) = text.strip_prefix("header:") {
            return Ok(Self::Header(name.trim().into()));
        }
        bail!(
            "{text:?} is not a JSON pointer such as \"/order/id\", or a header such as \"header:x-tenant\""
        )
    }
}

impl Place {
    /// As JSON, so that a long number keeps its digits. `None` if it is missing, null or empty.
    pub(super) fn find<'a>(&self, data: &'a RawValue, body: &Body) -> Option<Cow<'a, RawValue>> {
        let step = |value: &'a RawValue, step: &String| match value.get().starts_with('[') {
            true => serde_json::from_str::<Vec<&RawValue>>(value.get())
                .ok()?
                .get(step.parse::<usize>().ok()?)
                .copied(),
            false => serde_json::from_str::<BTreeMap<Name, &RawValue>>(value.get())
                .ok()?
                .get(step.as_str())
                .copied(),
        };
        let found = match self {
            Self::Pointer(steps) => Cow::Borrowed(steps.iter().try_fold(data, step)?),
            Self::Header(name) => {
                Cow::Owned(serde_json::value::to_raw_value(body.header(name)?).ok()?)
            }
        };
        (!matches!(found.get(), "null" | r#""""#)).then_some(found)
    }
}

impl Route {
    /// As a topic exchange decides: `*` is one word, and `#` any number.
    pub(super) fn matches(&self, routing_key: &str) -> bool {
        if !self.key.contains(['*', '#']) {
            return self.key == routing_key;
        }
        let words: Vec<_> = routing_key.split('.').collect();
        // Whether the pattern so far can stand for the first so many words.
        let mut covers: Vec<_> = (0..=words.len()).map(|count| count == 0).collect();
        for part in self.key.split('.') {
            let after = |count: usize| match part {
                "#" => covers[..=count].contains(&true),
                _ => count > 0 && covers[count - 1] && (part == "*" || part == words[count - 1]),
            };
            covers = (0..=words.len()).map(after).collect();
        }
        covers[words.len()]
    }

    /// Of two routes that match, the one for which this is lower wins.
    pub(super) fn breadth(&self) -> (usize, std::cmp::Reverse<usize>, usize) {
        let count = |wildcard| self.key.split('.').filter(|part| *part == wildcard).count();
        (
            count("#").min(1),
            std::cmp::Reverse(self.key.split('.').count() - count("#") - count("*")),
            count("*"),
        )
    }
}

#[test]
fn patterns_match_as_on_a_topic_exchange() {
    let route = |key: &str| Route {
        queue: "".into(),
        exchange: "".into(),
        key: key.into(),
        id: EventId(0),
        bare: None,
    };
    let keys = ["order", "order.paid", "order.paid.eu", "paid"];
    for (pattern, wanted) in [
        ("order.*", "0100"),
        ("order.#", "1110"),
        ("#.paid", "0101"),
        ("#.paid.#", "0111"),
        ("order", "1000"),
    ] {
        assert_eq!(
            keys.map(|key| u8::from(route(pattern).matches(key)).to_string())
                .concat(),
            wanted,
            "{pattern}"
        );
    }
    assert!(
        ["order.paid", "order.*", "order.#", "#"]
            .map(|key| route(key).breadth())
            .is_sorted()
    );
}
