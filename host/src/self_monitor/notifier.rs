//! Decides which of the troubles that are found call for a system event.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use andon_model::{Now, Throttle};
use serde::{Deserialize, Serialize};

use super::find::{Subject, Trouble};

/// One trouble is raised once in this long at most, and all of them together `MAX_RAISES` times.
const QUIET_PERIOD: Duration = Duration::from_secs(60);
const MAX_RAISES: u32 = 60;

/// A trouble that has not ended. The order of the fields is part of the stored form.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Ongoing {
    degree: i64,
    /// Whether an event has told of it, so that another must tell of its end.
    was_raised: bool,
}

pub(super) struct Notice {
    pub subject: Subject,
    /// `None` if the trouble has ended.
    pub text: Option<String>,
}

pub(super) struct Notifier {
    /// These are stored, so that the host can tell of their end after a restart too.
    pub ongoing: BTreeMap<Subject, Ongoing>,
    raised_at: BTreeMap<Subject, Instant>,
    /// A trouble counts once it is found twice running, which a half-written file is not.
    found_before: BTreeSet<Subject>,
    throttle: Throttle,
}

impl Notifier {
    pub(super) fn new(ongoing: BTreeMap<Subject, Ongoing>) -> Self {
        Self {
            ongoing,
            raised_at: BTreeMap::new(),
            found_before: BTreeSet::new(),
            throttle: Throttle::new(MAX_RAISES, QUIET_PERIOD),
        }
    }

    /// Unless the search `is_complete`, a trouble that is missing from `found` has not ended.
    pub(super) fn update(
        &mut self,
        found: BTreeMap<Subject, Trouble>,
        is_complete: bool,
    ) -> Vec<Notice> {
        let mut notices = Vec::new();
        let ended = self
            .ongoing
            .extract_if(.., |subject, _| is_complete && !found.contains_key(subject));
        for (subject, ongoing) in ended {
            if ongoing.was_raised {
                notices.push(Notice {
                    subject,
                    text: None,
                });
            }
        }

        self.raised_at.retain(|_, at| at.elapsed() < QUIET_PERIOD);
        let found_before =
            std::mem::replace(&mut self.found_before, found.keys().cloned().collect());
        for (subject, trouble) in found {
            let degree = trouble.degree;
            let ongoing = self.ongoing.get(&subject).copied();
            let is_news = ongoing.is_none_or(|ongoing| ongoing.degree < degree);
            if !is_news || !found_before.contains(&subject) {
                continue;
            }
            if trouble.may_be_feedback {
                let was_raised = ongoing.is_some_and(|ongoing| ongoing.was_raised);
                self.ongoing.insert(subject, Ongoing { degree, was_raised });
            } else if !self.raised_at.contains_key(&subject)
                && self.throttle.allows(Now::read().steady)
            {
                self.raised_at.insert(subject.clone(), Instant::now());
                self.ongoing.insert(
                    subject.clone(),
                    Ongoing {
                        degree,
                        was_raised: true,
                    },
                );
                notices.push(Notice {
                    subject,
                    text: Some(trouble.text),
                });
            }
        }
        notices
    }
}
