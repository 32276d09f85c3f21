//! The types and traits that are generated from `plugin.wit`.

pub use self::andon::plugin::*;

wasmtime::component::bindgen!({
    imports: {
        "andon:plugin/http.send": async | trappable,
        "andon:plugin/mail.send": async | trappable,
        "andon:plugin/sql.run": async | trappable,
        "andon:plugin/redis.command": async | trappable,
        default: trappable,
    },
    exports: { default: async },
});
