//! Selectors, which say what events a handler gets.

use std::fmt;

use crate::{Context, EventId, wit::andon::plugin::types::Subscription};

/// Selects every event of a module.
#[derive(Clone, Copy)]
pub struct Module(pub u16);

/// Selects the timers of this name, and those whose names continue with `/`. For example,
/// `Timer("due")` also selects `due/line-2`.
#[derive(Clone, Copy)]
pub struct Timer(pub &'static str);

/// Selects the rechecks of this plugin's open alerts of this name. The data is an
/// [`AlertReport`](crate::AlertReport), and the context has the alert's key and state.
#[derive(Clone, Copy)]
pub struct Recheck(pub &'static str);

/// What stands to the left of `=>` in [`handlers!`](crate::handlers): an [`EventId`], a
/// [`Module`], a [`Timer`], a [`Recheck`], or a list of those.
pub struct Selector(Vec<Pattern>);

impl Selector {
    pub(crate) fn patterns(&self) -> &[Pattern] {
        &self.0
    }

    /// Returns the best of this selector's matches for an event, or `None` if nothing matches.
    pub(crate) fn best_match(&self, cx: &Context) -> Option<Match> {
        self.0
            .iter()
            .filter_map(|pattern| pattern.match_event(cx))
            .min()
    }
}

/// How a pattern matches an event. The most specific match comes first, and wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Match {
    /// By the whole name of the timer or the alert.
    Name,
    /// By the part of the timer's name before a `/`.
    NamePrefix,
    Event,
    Module,
}

/// One item of a selector.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pattern {
    Timer(&'static str),
    Recheck(&'static str),
    Event(EventId),
    Module(u16),
}

impl Pattern {
    /// Returns what the plugin must subscribe to in order to get the events that match.
    pub(crate) fn subscription(self) -> Option<Subscription> {
        match self {
            // The host delivers a timer to the plugin that set it, with no subscription.
            Self::Timer(_) => None,
            Self::Recheck(_) => Some(Subscription::Event(EventId::RECHECK.0)),
            Self::Event(id) => Some(Subscription::Event(id.0)),
            Self::Module(module) => Some(Subscription::Module(module)),
        }
    }

    fn match_event(self, cx: &Context) -> Option<Match> {
        let id = cx.event_id();
        match self {
            Self::Timer(name) if id == EventId::TIMER => {
                let suffix = cx.meta("timer")?.strip_prefix(name)?;
                if suffix.is_empty() {
                    Some(Match::Name)
                } else {
                    suffix.starts_with('/').then_some(Match::NamePrefix)
                }
            }
            Self::Recheck(name) if id == EventId::RECHECK => {
                (cx.meta("alert")? == name).then_some(Match::Name)
            }
            Self::Event(selected) if selected == id => Some(Match::Event),
            Self::Module(module) if module == id.module() => Some(Match::Module),
            _ => None,
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timer(name) => write!(f, "Timer({name:?})"),
            Self::Recheck(name) => write!(f, "Recheck({name:?})"),
            Self::Event(id) => id.fmt(f),
            Self::Module(module) => write!(f, "Module({module})"),
        }
    }
}

impl From<EventId> for Selector {
    fn from(id: EventId) -> Self {
        Self(vec![Pattern::Event(id)])
    }
}

impl From<Module> for Selector {
    fn from(Module(number): Module) -> Self {
        Self(vec![Pattern::Module(number)])
    }
}

impl From<Timer> for Selector {
    fn from(Timer(name): Timer) -> Self {
        Self(vec![Pattern::Timer(name)])
    }
}

impl From<Recheck> for Selector {
    fn from(Recheck(name): Recheck) -> Self {
        Self(vec![Pattern::Recheck(name)])
    }
}

impl<T: Into<Self>> From<Vec<T>> for Selector {
    fn from(list: Vec<T>) -> Self {
        Self(list.into_iter().flat_map(|item| item.into().0).collect())
    }
}

impl<T: Into<Self>, const N: usize> From<[T; N]> for Selector {
    fn from(list: [T; N]) -> Self {
        Vec::from(list).into()
    }
}
