//! The rule for the names of nodes, zones, namespaces, tokens and libraries.

use crate::{Code, Error};

const MAX_LENGTH: usize = 63;

/// Names end up in logs, tables and URLs, so they are kept plain. `what` is for the error message.
pub fn check_label(what: &str, label: &str) -> Result<(), Error> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let starts_well = label.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && label.len() <= MAX_LENGTH && label.chars().all(is_allowed) {
        return Ok(());
    }

    let rule = format!(
        "up to {MAX_LENGTH} ASCII letters, digits, '-', '_' and '.', starting with a letter or digit"
    );
    let shortened: String = label.chars().take(2 * MAX_LENGTH).collect();
    let detail = format!("{what} is {shortened:?}, and must be {rule}");
    Err(Error::new(Code::BadRequest, detail))
}
