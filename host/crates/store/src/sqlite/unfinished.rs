//! Goes through every event that a plugin may yet be called for.

use andon_engine::Store;
use andon_model::{DeadFilter, Event, Page, Seq};
use anyhow::Result;

const PAGE_ROWS: usize = 1000;

/// Visits the waiting jobs first and the dead letters second, so that it misses none that dies
/// meanwhile.
pub(super) fn visit(
    store: &impl Store,
    plugin: &str,
    visit: &mut dyn FnMut(Option<Seq>, &Event),
) -> Result<()> {
    let mut page = Page {
        after: 0,
        rows: PAGE_ROWS,
    };
    loop {
        let jobs = store.waiting(plugin, page, false)?;
        let Some(last) = jobs.last() else { break };
        page.after = last.seq;
        for job in &jobs {
            visit(Some(job.seq), &job.event);
        }
    }

    let search = store.search_dead(DeadFilter {
        plugin: Some(plugin.into()),
        ..DeadFilter::default()
    })?;
    page.after = 0;
    loop {
        let letters = store.dead(&search, page)?;
        let Some(last) = letters.last() else {
            return Ok(());
        };
        page.after = last.id;
        for letter in &letters {
            if let Some(event) = letter.event() {
                visit(Some(letter.id), event);
            }
        }
    }
}
