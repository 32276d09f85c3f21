//! Mail, through the server in the plugin's `allow_mail`.

pub use crate::wit::andon::plugin::mail::Message as Mail;
use crate::{Context, Result, imports, reject, retry, wit::andon::plugin::mail::Error};

impl Context {
    /// Sends a mail at once. It is sent again if the event is retried.
    ///
    /// A permanent refusal by the server rejects the event. Any other failure asks for a retry.
    pub fn mail(&mut self, mail: &Mail) -> Result {
        match imports::mail::send(mail) {
            Ok(()) => Ok(()),
            Err(Error::Denied(reason) | Error::Failed(reason)) => retry(reason),
            Err(Error::Refused(reason)) => reject(reason),
        }
    }
}
