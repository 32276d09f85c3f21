//! One alert or a digest of many, and its wording. Text from events stays text, on one line.

use std::collections::{BTreeMap, BTreeSet};

use andon_sdk::prelude::*;

/// What a digest keeps, however many alerts it counts.
const MAX_LINES: usize = 20;
const MAX_NAMES: usize = 10;
const MAX_RECIPIENTS: usize = 100;
/// For the first alert, which may turn out to be the only one; and for each line of a digest.
const MAX_TEXT_BYTES: usize = 8000;
const MAX_LINE_BYTES: usize = 300;

#[derive(Serialize, Deserialize)]
pub struct Message {
    /// The same on every attempt.
    pub id: String,
    prefix: String,
    pub tenant: String,
    pub level: Level,
    /// Addresses from the settings.
    pub to: BTreeSet<String>,
    /// How many alerts it tells of, and how many of those were cleared.
    pub count: usize,
    cleared: usize,
    names: BTreeMap<String, usize>,
    /// The first few of them.
    pub lines: Vec<Line>,
    /// The first one's data, unless it is large.
    pub data: Value,
}

#[derive(Serialize, Deserialize)]
pub struct Line {
    pub plugin: String,
    pub key: String,
    pub name: String,
    text: String,
    cleared_by: Option<String>,
}

impl Message {
    pub(crate) fn new(id: &str, prefix: String, first: &AlertReport) -> Self {
        let data = Some(first.data.clone()).filter(|data| data.to_string().len() <= MAX_TEXT_BYTES).unwrap_or_default();
        let (to, count, cleared, names, lines) = Default::default();
        let (id, tenant, level) = (id.to_owned(), first.tenant.clone(), first.level);
        Self { id, prefix, tenant, level, to, count, cleared, names, lines, data }
    }

    pub(crate) fn add(&mut self, alert: AlertReport, to: BTreeSet<String>) {
        let AlertReport { plugin, key, name, text, cleared_by, .. } = alert;
        self.count += 1;
        self.cleared += usize::from(cleared_by.is_some());
        if self.to.len() < MAX_RECIPIENTS {
            self.to.extend(to);
        }
        if self.names.len() < MAX_NAMES || self.names.contains_key(&name) {
            *self.names.entry(name.clone()).or_default() += 1;
        }
        if self.lines.len() < MAX_LINES {
            let text = fit(&text, if self.lines.is_empty() { MAX_TEXT_BYTES } else { MAX_LINE_BYTES }, &[]);
            self.lines.push(Line { plugin, key: key.unwrap_or_default(), name, text, cleared_by });
        }
    }

    /// `NOTICE`, `WARNING`, `ALARM` or `CLEARED`.
    pub fn status(&self) -> String {
        if self.cleared == self.count { "CLEARED".to_owned() } else { format!("{:?}", self.level).to_uppercase() }
    }

    /// Its first line. `escapes` has what to write for each character that the service would act on.
    pub fn title(&self, max_bytes: usize, escapes: &[(char, &str)]) -> String {
        let about = match &*self.lines {
            [only] => only.describe(),
            _ => {
                let names = self.names.iter().map(|(name, count)| format!("{name} ×{count}"));
                let cleared = (self.cleared > 0).then(|| format!("{} of them cleared", self.cleared));
                format!("{} alerts: {}", self.count, names.chain(cleared).collect::<Vec<_>>().join(", "))
            }
        };
        fit(&words(&[&self.prefix, &format!("[{}]", self.status()), &self.tenant, &about]), max_bytes, escapes)
    }

    /// The title, and for a digest as many lines as fit.
    pub fn text(&self, max_bytes: usize, escapes: &[(char, &str)]) -> String {
        const ROOM_FOR_THE_REST: usize = 32;
        if self.count == 1 {
            return self.title(max_bytes, escapes);
        }
        let (mut text, mut left) = (self.title(max_bytes / 2, escapes), self.count);
        for line in self.lines.iter().map(|line| fit(&line.describe(), MAX_LINE_BYTES, escapes)) {
            if text.len() + line.len() + ROOM_FOR_THE_REST > max_bytes {
                break;
            }
            text.extend(["\n", &line]);
            left -= 1;
        }
        if left > 0 && text.len() + ROOM_FOR_THE_REST <= max_bytes {
            format!("{text}\n… and {left} more")
        } else {
            text
        }
    }
}

impl Line {
    fn describe(&self) -> String {
        let cleared = self.cleared_by.as_ref().map(|by| format!(", cleared by {by}")).unwrap_or_default();
        words(&[&self.key, &format!("{}{cleared}:", self.name), &self.text])
    }
}

fn words(parts: &[&str]) -> String {
    parts.iter().copied().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Escapes text and puts it on one line. If it is then too long, it is cut between characters, and between escapes.
fn fit(text: &str, max_bytes: usize, escapes: &[(char, &str)]) -> String {
    const ELLIPSIS: &str = "…";
    let (mut fitted, mut cut_at) = (String::new(), 0);
    for character in text.chars() {
        match escapes.iter().find(|(special, _)| *special == character) {
            Some((_, escaped)) => fitted.push_str(escaped),
            None if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') => fitted.push(' '),
            None => fitted.push(character),
        }
        if fitted.len() > max_bytes {
            return format!("{}{ELLIPSIS}", &fitted[..cut_at]);
        } else if fitted.len() + ELLIPSIS.len() <= max_bytes {
            cut_at = fitted.len();
        }
    }
    fitted
}

#[test]
fn text_is_cut_to_its_limit_between_characters_and_escapes() {
    let cuts = [14, 13, 11, 10, 5].map(|max_bytes| fit("温<度\n!!!", max_bytes, &[('<', "&lt;")]));
    assert_eq!(cuts, ["温&lt;度 !!!", "温&lt;度…", "温&lt;…", "温&lt;…", "…"]);
}
