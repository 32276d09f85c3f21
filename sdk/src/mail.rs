//! Mail, through the server in the plugin's `allow_mail`.

pub use crate::wit::andon::plugin::mail::Message as Mail;
use crate::{Context, Result, imports, reject, retry, wit::andon::plugin::mail::Error};

impl Context {
    /// It is sent at once, and again if the event is retried. What the server refuses for good rejects the event.
    pub fn mail(&mut self, mail: &Mail) -> Result {
        imports::mail::send(mail).or_else(|error| match error {
            Error::Denied(reason) | Error::Failed(reason) => retry(reason),
            Error::Refused(reason) => reject(reason),
        })
    }
}
