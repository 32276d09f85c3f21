//! Gives the jobs that a bad version has failed a fresh start, in their old places in line.

use andon_model::{Change, Job, Progress, Record, Seq, Step};
use anyhow::Result;

use crate::{pipeline::Batch, store::Store};

/// The runner must be halted, and the dead letters locked, until the batch is committed.
pub(super) fn requeue(
    store: &dyn Store,
    suspects: &[Seq],
    why: &str,
    now_ms: i64,
) -> Result<Batch> {
    let mut batch = Batch::default();
    for &seq in suspects {
        if let Some(job) = store.waiting_job(seq)? {
            batch.changes.push(Change::Postpone {
                job: Job {
                    progress: Progress::default(),
                    ..job
                },
            });
        }
        if let Some(letter) = store.dead_letter(seq)?
            && let (Some(plugin), Some(event)) = (&letter.plugin, letter.event())
        {
            let step = Step::Replayed {
                id: seq,
                by: "andon".to_owned(),
                why: why.to_owned(),
                corrected_as: None,
            };
            let job = Job {
                seq,
                event: event.clone(),
                progress: Progress::default(),
            };
            batch.history.push(Record::new(event, now_ms, step));
            batch.changes.push(Change::RemoveDeadLetter { id: seq });
            batch.changes.push(Change::Park {
                plugin: plugin.clone(),
                jobs: vec![job],
            });
        }
    }
    Ok(batch)
}
