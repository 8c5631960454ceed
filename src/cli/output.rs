//! Writing to stdout and stderr.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use comfy_table::{Row, Table, presets};
use serde::Serialize;

use crate::api::http::wire;

static CLOSED: AtomicBool = AtomicBool::new(false);
static SILENCED: AtomicBool = AtomicBool::new(false);

/// Whether the reader of stdout has gone.
pub(super) fn is_closed() -> bool {
    CLOSED.load(Relaxed)
}

/// Sends all later messages to the log, for a process that runs commands and is no command itself.
pub(super) fn silence() {
    SILENCED.store(true, Relaxed);
}

pub(super) fn is_silenced() -> bool {
    SILENCED.load(Relaxed)
}

/// Writes a message to stderr.
pub(super) fn say(message: impl Display) {
    let message = printable(&message.to_string());
    if is_silenced() {
        tracing::debug!("{message}");
    } else {
        let _ = writeln!(io::stderr(), "{message}");
    }
}

/// Writes data to stdout. A reader that has seen enough, like `head`, is no failure.
pub(super) fn emit(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            CLOSED.store(true, Relaxed);
            Ok(())
        }
        result => result,
    }
}

pub(super) fn emit_line(text: impl Display) -> io::Result<()> {
    emit(format!("{}\n", printable(&text.to_string())).as_bytes())
}

pub(super) fn emit_json(body: &impl Serialize) -> io::Result<()> {
    emit(&wire::to_json(body))
}

pub(super) fn table(
    header: impl Into<Row>,
    rows: impl IntoIterator<Item = impl Into<Row>>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows);
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Escapes control characters, so that stored data cannot send commands to a terminal.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => shown.push(character),
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}
