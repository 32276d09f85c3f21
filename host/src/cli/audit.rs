//! `andon audit`

use anyhow::Result;

use super::{
    client::Client,
    output::{Column, cell},
};
use crate::api::types::{AuditItem, AuditQuery};

const COLUMNS: &[Column<AuditItem>] = &[
    ("AT", |entry| cell(&entry.at)),
    ("BY", |entry| cell(&entry.by)),
    ("ACTION", |entry| cell(&entry.action)),
    ("SUBJECT", |entry| cell(&entry.subject)),
    ("COUNT", |entry| cell(&entry.count)),
    ("WHY", |entry| cell(&entry.why)),
];

pub(super) async fn run(limit: Option<usize>, client: &Client) -> Result<()> {
    client
        .list(
            "audit",
            &AuditQuery::default(),
            limit,
            COLUMNS,
            "nothing has been done",
        )
        .await
}
