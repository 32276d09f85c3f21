//! A plugin's handlers, and the dispatch of each event to one of them.

use serde::de::DeserializeOwned;

use crate::{
    Context, Error, EventId, LogLevel, Result, Selector,
    context::millis,
    imports, reject,
    wit::andon::plugin::types::{Event, Failure, Manifest},
};

/// A handler, wrapped so that it decodes the event's data itself.
type Handler = Box<dyn Fn(&mut Context) -> Result>;

struct Route {
    selector: Selector,
    handler: Handler,
}

/// A plugin's handlers. [`handlers!`](crate::handlers) defines `plugin()`, which returns one.
pub struct Plugin {
    version: &'static str,
    defaults: Vec<(String, String)>,
    routes: Vec<Route>,
}

impl Plugin {
    /// Creates a plugin with no handlers. `version` is only a label for people: the host tells
    /// versions apart by the hash of the file.
    pub fn new(version: &'static str) -> Self {
        Self {
            version,
            defaults: Vec::new(),
            routes: Vec::new(),
        }
    }

    /// Adds a handler for the events that `selector` selects. An event whose data does not fit `T`
    /// is rejected, with the path of the field at fault.
    ///
    /// # Panics
    /// If an earlier handler has the same selector, since only one of them would ever run. The host
    /// then refuses the plugin.
    pub fn on<T: DeserializeOwned>(
        mut self,
        selector: impl Into<Selector>,
        handler: impl Fn(T, &mut Context) -> Result + 'static,
    ) -> Self {
        let selector = selector.into();
        for pattern in self
            .routes
            .iter()
            .flat_map(|route| route.selector.patterns())
        {
            assert!(
                !selector.patterns().contains(pattern),
                "{pattern} has two handlers: call one from the other"
            );
        }
        let handler: Handler = Box::new(move |cx| handler(cx.data()?, cx));
        self.routes.push(Route { selector, handler });
        self
    }

    /// Sets a default for `rate`, `concurrency`, `order` or `retry`, written as in the config. The
    /// operator's config overrides it.
    pub fn default(mut self, name: &str, value: impl serde::Serialize) -> Self {
        let json = serde_json::json!(value).to_string();
        self.defaults.push((name.to_owned(), json));
        self
    }

    /// Calls the one handler whose selector matches the event most specifically.
    pub(crate) fn dispatch(&self, event: Event) -> Result {
        let mut cx = Context::new(event);
        if let Some(handler) = self.find_handler(&cx) {
            return handler(&mut cx);
        }
        match (cx.event_id(), cx.meta("timer")) {
            (EventId::TIMER, Some(name)) => {
                reject(format_args!("there is no handler for Timer({name:?})"))
            }
            // A plugin that rechecks one of its alerts gets the rechecks of all of them. It may
            // clear the others in some other way, so a missing handler is no error.
            (EventId::RECHECK, _) => Ok(()),
            (id, _) => reject(format_args!("there is no handler for {id}")),
        }
    }

    /// Among equally specific matches, the handler that was added first wins.
    fn find_handler(&self, cx: &Context) -> Option<&Handler> {
        let candidates = self.routes.iter().filter_map(|route| {
            let matched = route.selector.best_match(cx)?;
            Some((matched, &route.handler))
        });
        let (_, handler) = candidates.min_by_key(|(matched, _)| *matched)?;
        Some(handler)
    }

    /// Implements the export `describe`.
    #[doc(hidden)]
    pub fn describe(&self) -> Manifest {
        let patterns = self
            .routes
            .iter()
            .flat_map(|route| route.selector.patterns());
        let subscriptions = patterns
            .filter_map(|pattern| pattern.subscription())
            .collect();
        Manifest {
            version: self.version.to_owned(),
            subscriptions,
            defaults: self.defaults.clone(),
        }
    }

    /// Implements the export `handle`.
    #[doc(hidden)]
    pub fn handle(&self, event: Event) -> std::result::Result<(), Failure> {
        self.dispatch(event).map_err(|error| match error {
            Error::Retry(reason) => Failure::Retry(reason),
            Error::Defer(delay) => Failure::Defer(millis(delay)),
            Error::Reject(reason) => Failure::Reject(reason),
        })
    }

    /// Installs a panic hook, and then builds the plugin.
    ///
    /// In WebAssembly a panic is a trap, which carries no message. So the hook logs the message as
    /// an error, and the host copies a call's last logged error into its dead letter.
    #[doc(hidden)]
    pub fn start(plugin: fn() -> Self) -> Self {
        std::panic::set_hook(Box::new(|panic| {
            let location = panic
                .location()
                .map(ToString::to_string)
                .unwrap_or_default();
            let message = panic.payload_as_str().unwrap_or("no message");
            imports::host::log(
                LogLevel::Error,
                &format!("panicked at {location}: {message}"),
            );
        }));
        plugin()
    }
}
