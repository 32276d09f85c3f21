//! A plugin's project, for its author. It is made from the kit that the binary carries, and built
//! with its language's own tools.

mod build;
mod project;
mod sources;

pub use self::{
    project::{Language, Project},
    sources::Sources,
};
