//! Lists, which come in pages.

use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

/// One page of a list.
#[derive(Serialize, Deserialize)]
pub struct List<T> {
    pub items: Vec<T>,
    /// The `after` that gets the next page, if there is one.
    pub next: Option<String>,
}

impl<T> List<T> {
    /// A list that has only this page.
    pub fn whole(items: Vec<T>) -> Self {
        Self { items, next: None }
    }
}

/// Declares the schema of a [`List`] of one kind of item, under a name of its own. utoipa would
/// name a generic type after its parameter, and copy the item's schema into it.
macro_rules! list_schema {
    ($name:ident of $(#[$attribute:meta])* $item:ident) => {
        /// One page of a list.
        #[derive(utoipa::ToSchema)]
        #[expect(dead_code, reason = "only its schema is used")]
        pub struct $name {
            $(#[$attribute])*
            pub items: Vec<$item>,
            /// The `after` that gets the next page, if there is one.
            pub next: Option<String>,
        }
    };
}
pub(super) use list_schema;

/// Which page a caller wants, beside the list's own query.
///
/// The host reads these two as fields of that query, since each list has its own kind of cursor
/// and refuses unknown fields. There they are neither serialized nor documented.
#[derive(Serialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The `next` of the page before.
    pub after: Option<String>,
    #[param(default = 1000, maximum = 10000)]
    pub limit: Option<usize>,
}
