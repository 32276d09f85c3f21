//! Which handler gets which event.

use std::fmt;

use serde::de::DeserializeOwned;

use crate::{
    Context, Error, LogLevel, Result, imports, reject,
    wit::andon::plugin::types::{Event, Failure, Manifest, Subscription},
};

/// High 16 bits: the module. Low 16 bits: the event within that module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId(pub u32);

impl EventId {
    /// Any JSON that a service or the host sends. The event's key is its routing key.
    pub const SYSTEM: Self = Self::new(65535, 1);
    /// An alert has opened, risen or cleared. The data is an [`AlertReport`](crate::AlertReport), and the key its level.
    pub const ALERT_CHANGED: Self = Self::new(65535, 2);
    pub(crate) const RECHECK: Self = Self::new(65535, 3);
    pub(crate) const TIMER: Self = Self::new(65535, 4);

    pub const fn new(module: u16, event: u16) -> Self {
        Self((module as u32) << 16 | event as u32)
    }

    pub const fn module(self) -> u16 {
        (self.0 >> 16) as u16
    }

    pub const fn event(self) -> u16 {
        self.0 as u16
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.module(), self.event())
    }
}

/// Selects every event of a module.
#[derive(Clone, Copy)]
pub struct Module(pub u16);

/// Selects the timers of this name, and those whose names go on with `/`, such as `due/line-2`.
#[derive(Clone, Copy)]
pub struct Timer(pub &'static str);

/// Selects the rechecks of this plugin's open alerts of this name. The data is an
/// [`AlertReport`](crate::AlertReport), and the context has the alert's key and state.
#[derive(Clone, Copy)]
pub struct Recheck(pub &'static str);

/// What stands to the left of `=>` in [`handlers!`](crate::handlers): an [`EventId`], a [`Module`],
/// a [`Timer`], a [`Recheck`], or a list of those.
pub struct Selector(Vec<Choice>);

/// The narrowest first.
#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Timer(&'static str),
    Recheck(&'static str),
    Event(EventId),
    Module(u16),
}

impl fmt::Display for Choice {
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
        Self(vec![Choice::Event(id)])
    }
}

impl From<Module> for Selector {
    fn from(Module(number): Module) -> Self {
        Self(vec![Choice::Module(number)])
    }
}

impl From<Timer> for Selector {
    fn from(Timer(name): Timer) -> Self {
        Self(vec![Choice::Timer(name)])
    }
}

impl From<Recheck> for Selector {
    fn from(Recheck(name): Recheck) -> Self {
        Self(vec![Choice::Recheck(name)])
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

type Handler = Box<dyn Fn(&mut Context) -> Result>;

/// A plugin's handlers. [`handlers!`](crate::handlers) makes one, as `plugin()`.
pub struct Plugin {
    version: &'static str,
    defaults: Vec<(String, String)>,
    handlers: Vec<(Selector, Handler)>,
}

impl Plugin {
    pub fn new(version: &'static str) -> Self {
        Self { version, defaults: Vec::new(), handlers: Vec::new() }
    }

    /// Data that does not fit `T` is rejected, with the path of the field at fault.
    ///
    /// # Panics
    /// If an earlier handler has the same selector, since only one would run. The host then refuses the plugin.
    pub fn on<T: DeserializeOwned>(
        mut self,
        selector: impl Into<Selector>,
        handler: impl Fn(T, &mut Context) -> Result + 'static,
    ) -> Self {
        let selector = selector.into();
        for choice in self.handlers.iter().flat_map(|(earlier, _)| &earlier.0) {
            assert!(!selector.0.contains(choice), "{choice} has two handlers: call one from the other");
        }
        self.handlers.push((selector, Box::new(move |cx| handler(cx.data()?, cx))));
        self
    }

    /// Suggests `rate`, `concurrency`, `order` or `retry`, spelled as in the config. The operator's config wins.
    pub fn default(mut self, name: &str, value: impl serde::Serialize) -> Self {
        self.defaults.push((name.to_owned(), serde_json::json!(value).to_string()));
        self
    }

    /// The handler for the event's own ID or timer gets it, or else the one for its module.
    pub(crate) fn dispatch(&self, event: Event) -> Result {
        let mut cx = Context::new(event);
        let (id, timer) = (cx.event_id(), cx.meta("timer"));
        let rank = |choice: &Choice| match *choice {
            Choice::Timer(name) => match timer.filter(|_| id == EventId::TIMER)?.strip_prefix(name)? {
                "" => Some(0),
                rest => rest.starts_with('/').then_some(1),
            },
            Choice::Recheck(name) => (id == EventId::RECHECK && cx.meta("alert") == Some(name)).then_some(0),
            Choice::Event(wanted) => (wanted == id).then_some(2),
            Choice::Module(module) => (module == id.module()).then_some(3),
        };
        let ranked = self
            .handlers
            .iter()
            .filter_map(|(selector, handler)| Some((selector.0.iter().filter_map(rank).min()?, handler)));
        match (ranked.min_by_key(|(rank, _)| *rank), timer) {
            (Some((_, handler)), _) => handler(&mut cx),
            (None, Some(name)) if id == EventId::TIMER => {
                reject(format_args!("there is no handler for Timer({name:?})"))
            }
            // The plugin clears that alert in some other way.
            (None, _) if id == EventId::RECHECK => Ok(()),
            (None, _) => reject(format_args!("there is no handler for {id}")),
        }
    }

    #[doc(hidden)]
    pub fn describe(&self) -> Manifest {
        let subscriptions =
            self.handlers.iter().flat_map(|(selector, _)| &selector.0).filter_map(|choice| match *choice {
                Choice::Timer(_) => None,
                Choice::Recheck(_) => Some(Subscription::Event(EventId::RECHECK.0)),
                Choice::Event(id) => Some(Subscription::Event(id.0)),
                Choice::Module(module) => Some(Subscription::Module(module)),
            });
        Manifest {
            version: self.version.to_owned(),
            subscriptions: subscriptions.collect(),
            defaults: self.defaults.clone(),
        }
    }

    #[doc(hidden)]
    pub fn handle(&self, event: Event) -> std::result::Result<(), Failure> {
        self.dispatch(event).map_err(|error| match error {
            Error::Retry(reason) => Failure::Retry(reason),
            Error::Defer(delay) => Failure::Defer(crate::context::millis(delay)),
            Error::Reject(reason) => Failure::Reject(reason),
        })
    }

    /// The host puts what a call last logged as an error into its dead letter.
    #[doc(hidden)]
    pub fn start(plugin: fn() -> Self) -> Self {
        std::panic::set_hook(Box::new(|panic| {
            let place = panic.location().map(ToString::to_string).unwrap_or_default();
            let message = panic.payload_as_str().unwrap_or("no message");
            imports::host::log(LogLevel::Error, &format!("panicked at {place}: {message}"));
        }));
        plugin()
    }
}

/// Names a plugin's handlers, and exports them to the host. Use it once in a crate.
///
/// ```
/// # use andon_sdk::prelude::*;
/// # fn on_reading(_: Value, _: &mut Context) -> Result { Ok(()) }
/// # use {on_reading as on_other, on_reading as on_silence};
/// handlers! {
///     defaults { order = "strict", retry = ["1s", "1m"] }
///     EventId::new(1, 1) => on_reading,
///     Module(1) => on_other,
///     Timer("silence") => on_silence,
/// }
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! handlers {
    (defaults { $($name:ident = $value:expr),* $(,)? } $($selector:expr => $handler:expr),+ $(,)?) => {
        /// This crate's handlers.
        pub fn plugin() -> $crate::Plugin {
            $crate::Plugin::new(env!("CARGO_PKG_VERSION"))$(.default(stringify!($name), $value))*$(.on($selector, $handler))+
        }

        #[cfg(target_family = "wasm")]
        const _: () = {
            use $crate::wit::exports::andon::plugin::handler::{Event, Failure, Guest, Manifest};

            ::std::thread_local!(static PLUGIN: $crate::Plugin = $crate::Plugin::start(plugin));
            struct Exports;

            impl Guest for Exports {
                fn describe() -> Manifest {
                    PLUGIN.with($crate::Plugin::describe)
                }

                fn handle(event: Event) -> ::std::result::Result<(), Failure> {
                    PLUGIN.with(|plugin| plugin.handle(event))
                }
            }

            $crate::wit::export!(Exports with_types_in $crate::wit);
        };
    };
    ($($selector:expr => $handler:expr),+ $(,)?) => {
        $crate::handlers! { defaults {} $($selector => $handler),+ }
    };
}
