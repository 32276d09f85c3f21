//! The macro that exports a crate's handlers to the host.

/// Says which handler gets which events, and exports the handlers to the host.
///
/// Use it once in a crate. It also defines `plugin()`, which returns the handlers for a test.
/// The optional `defaults` are passed to [`Plugin::default`](crate::Plugin::default).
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
    (
        defaults { $($name:ident = $value:expr),* $(,)? }
        $($selector:expr => $handler:expr),+ $(,)?
    ) => {
        /// This crate's handlers.
        pub fn plugin() -> $crate::Plugin {
            $crate::Plugin::new(env!("CARGO_PKG_VERSION"))
                $(.default(stringify!($name), $value))*
                $(.on($selector, $handler))+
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
