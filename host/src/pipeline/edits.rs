//! The right to edit dead letters, which one task of one host has at a time.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::sync::OwnedMutexGuard;

use super::{Pipeline, inbox::POLL_EVERY};
use crate::{stalls::Stalls, store::Postgres};

pub struct Edits {
    turn: Option<OwnedMutexGuard<()>>,
    store: Option<Arc<Postgres>>,
    stalls: Stalls,
}

impl Pipeline {
    /// Hold this from reading dead letters until the change to them is committed, so that none is used twice.
    pub async fn lock_edits(&self) -> Result<Edits> {
        let edits = Edits {
            turn: Some(self.edits.clone().lock_owned().await),
            store: self.store.shared().cloned(),
            stalls: self.stalls().clone(),
        };
        while let Some(store) = &edits.store
            && !store.try_lock_edits().await?
        {
            tokio::time::sleep(POLL_EVERY).await;
        }
        Ok(edits)
    }
}

impl Drop for Edits {
    fn drop(&mut self) {
        let (turn, Some(store)) = (self.turn.take(), self.store.take()) else {
            return;
        };
        let mut stall = self.stalls.watch("replays and discards");
        tokio::spawn(async move {
            while stall.check(store.unlock_edits().await).is_none() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            drop(turn);
        });
    }
}
