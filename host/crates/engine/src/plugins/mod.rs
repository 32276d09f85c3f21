//! Replaces plugins while events flow.
//!
//! What is deployed decides, by hash. A call ends on the version that it began with, and a file
//! that fails to load never displaces one that works.

mod load;
mod registry;
mod rollback;
mod source;
mod supervisor;
mod view;

pub use self::{
    registry::Plugins,
    source::{Deployment, PluginFile, PluginSource, SourceSummary},
    view::PluginView,
};
